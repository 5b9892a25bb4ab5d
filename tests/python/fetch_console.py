"""Reads what `botferry dev --json` prints, and fetches its console with the files that it names."""

import json
import re
import sys
import urllib.request
from urllib.parse import urljoin

printed = ""
for line in sys.stdin:
    printed += line
    if line.startswith(("{", "}")) and line.endswith("}\n"):
        break
url = json.loads(printed)["url"]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(path, kind):
    with opener.open(urljoin(url, path), timeout=60) as reply:
        assert kind in reply.headers["content-type"], (path, reply.headers)
        return reply.read().decode()


page = fetch("/", "text/html")
for suffix, kind in [("js", "javascript"), ("css", "text/css")]:
    paths = re.findall(rf'(?:src|href)="([^"]+\.{suffix})"', page)
    assert paths, f"the page names no {suffix} file: {page}"
    assert all(fetch(path, kind) for path in paths)
