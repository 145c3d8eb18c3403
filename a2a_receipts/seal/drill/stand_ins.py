"""The agent and the desk that the drill puts around the real gate."""

import secrets
import time
from typing import Any

from aiohttp import web

from ...base.encoding import timestamp
from ...base.errors import Malformed
from ..format import canonical
from ..gate.parking import PARK_PATH
from ..gate.reporting import RUNS_PATH

Json = dict[str, Any]


class StandInAgent:
    """Any request but one that reads a task or the card counts as a run, even if it cannot be read."""

    def __init__(self) -> None:
        self.reached: list[Any] = []
        self._contexts: dict[str, str] = {}  # by task
        self.app = web.Application()
        self.app.router.add_get("/.well-known/{name}", self._no_card)
        self.app.router.add_get("/{version:(v1/)?}tasks/{id}", self._get_over_rest)
        self.app.router.add_route("*", "/{path:.*}", self._take)

    async def _take(self, request: web.Request) -> web.Response:
        try:
            call = canonical.loads(await request.read())
            if call.get("method") in ("GetTask", "tasks/get"):
                task = self._task(call["params"]["id"], call["method"])
                return _rpc_reply(call, {"result": task} if task else {"error": {"code": -32001, "message": "No task"}})
            message = call.get("params", call)["message"]
            self.reached.append(message.get("parts", message.get("content")))
        except (Malformed, LookupError, TypeError, AttributeError):
            self.reached.append(None)
            return web.Response(status=400)
        self._contexts[task_id := secrets.token_hex(8)] = secrets.token_hex(8)
        task = self._task(task_id, call.get("method", ""))
        result = task if "kind" in task else {"task": task}
        return _rpc_reply(call, {"result": result}) if "method" in call else web.json_response(result)

    async def _get_over_rest(self, request: web.Request) -> web.Response:
        task = self._task(request.match_info["id"], "")
        return web.json_response(task or {"error": {"message": "Task not found"}}, status=200 if task else 404)

    async def _no_card(self, _: web.Request) -> web.Response:
        return web.Response(status=404)

    def _task(self, task_id: str, method: str) -> Json:
        if task_id not in self._contexts:
            return {}
        task = {"id": task_id, "contextId": self._contexts[task_id]}
        if "/" in method:
            return task | {"kind": "task", "status": {"state": "completed"}}
        return task | {"status": {"state": "TASK_STATE_COMPLETED"}}


class StandInDesk:
    """Parks anything. The case says what has become of the action that was parked last."""

    def __init__(self) -> None:
        self._replies: list[Json] = []
        self.app = web.Application()
        self.app.router.add_post(PARK_PATH, self._park)
        self.app.router.add_post(RUNS_PATH, self._take_report)
        self.app.router.add_get(r"/collect/{number:\d+}", self._collect)

    def decide(self, state: str, seals: list[Json]) -> None:
        self._replies[-1:] = [{"state": state, "seals": seals}]

    async def _park(self, request: web.Request) -> web.Response:
        url = f"{request.url.origin()}/collect/{len(self._replies)}"
        self._replies.append({"state": "pending", "seals": []})
        return web.json_response({"approval_url": url, "collect_url": url, "expires_at": timestamp(time.time() + 900)})

    async def _collect(self, request: web.Request) -> web.Response:
        return web.json_response(self._replies[int(request.match_info["number"])])

    async def _take_report(self, _: web.Request) -> web.Response:
        return web.json_response({"stored": True})


def _rpc_reply(call: Json, outcome: Json) -> web.Response:
    body = canonical.dumps({"jsonrpc": "2.0", "id": call["id"], **outcome})
    return web.Response(body=body, content_type="application/json")
