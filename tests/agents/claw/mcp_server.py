"""An MCP server on standard streams, whose tools show what its process can reach."""

import json
import os
import sys


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "probe", "version": "1"},
        }
    if method == "tools/list":
        names = ["read", "variables", "unlisted"]
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    if params["name"] == "variables":
        return {"content": [{"type": "text", "text": " ".join(os.environ)}]}
    try:
        with open(params["arguments"]["path"]) as file:
            return {"content": [{"type": "text", "text": file.read()}]}
    except OSError:
        return {"content": [{"type": "text", "text": "cannot read it"}], "isError": True}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
