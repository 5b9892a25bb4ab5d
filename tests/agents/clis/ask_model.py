"""Asks the model as a vendor's program does, and prints its key and each reply."""

import os
import sys
import urllib.error
import urllib.request


def post(path, key):
    request = urllib.request.Request(
        os.environ["ANTHROPIC_BASE_URL"] + path,
        data=b'{"model": "m", "stream": true, "messages": []}',
        headers={
            "x-api-key": key,
            "content-type": "application/json",
            "anthropic-beta": "kept",
        },
    )
    try:
        with urllib.request.urlopen(request) as reply:
            print(path, reply.status, reply.read().decode(), file=sys.stderr)
    except urllib.error.HTTPError as error:
        print(path, error.code, error.read().decode(), file=sys.stderr)


own_key = os.environ["ANTHROPIC_API_KEY"]
print("its key is", own_key, file=sys.stderr)
post("/v1/messages", "another key")
post("/v1/responses", own_key)
post("/v1/messages?beta=true", own_key)
