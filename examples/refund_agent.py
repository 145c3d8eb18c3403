"""An A2A 1.0 JSON-RPC agent that pretends to make refunds. It knows nothing of Seals or receipts: the gate adds both.

python examples/refund_agent.py 9000
"""

import json
import sys
import uuid

from aiohttp import web

tasks = {}


async def card(request):
    interface = {"url": f"{request.url.origin()}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return web.json_response(
        {
            "name": "Refunds",
            "description": "Pretends to make refunds",
            "version": "1.0.0",
            "supportedInterfaces": [interface],
            "capabilities": {},
            "defaultInputModes": ["application/json"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "refund", "name": "Refund", "description": "Refunds an order", "tags": ["payments"]}],
        }
    )


def refund(action):
    answer = f"Refunded {json.dumps(action['payload'])}"
    print(answer, flush=True)
    task = {
        "id": str(uuid.uuid4()),
        "contextId": str(uuid.uuid4()),
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": "answer", "parts": [{"text": answer}]}],
    }
    tasks[task["id"]] = task
    return task


def outcome(method, params):
    if method == "SendMessage":
        return {"result": {"task": refund(params["message"]["parts"][0]["data"])}}
    if method == "GetTask":
        return {"result": tasks[params["id"]]} if params["id"] in tasks else error(-32001, "Task not found")
    return error(-32601, "Method not found")


def error(code, message):
    return {"error": {"code": code, "message": message}}


async def rpc(request):
    try:
        call = await request.json()
        reply = {"id": call["id"], **outcome(call["method"], call["params"])}
    except (ValueError, LookupError, TypeError, RecursionError):
        reply = {"id": None, **error(-32600, "Invalid request")}
    return web.json_response({"jsonrpc": "2.0", **reply})


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    app = web.Application()
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/", rpc)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
