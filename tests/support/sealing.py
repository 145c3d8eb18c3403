"""A Seal issuer, an agent that records what reaches it, a pager, and a gate between them, all on loopback."""

import asyncio
import json
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web

from a2a_receipts import Identity, Interceptor
from a2a_receipts.base.encoding import b64url
from a2a_receipts.proxy.app import RUNNER_OPTIONS, proxy_app
from a2a_receipts.seal import Gate, issue_seal
from a2a_receipts.seal.format.seal import SLOT, sign_core
from a2a_receipts.seal.gate.guard import GateGuard
from a2a_receipts.seal.revocations import sign_revocations

from . import listening_socket, serve
from .callers import OPERATIONS
from .scripted_agent import Answer, ScriptedAgent
from .shells import aiohttp_app

REFUND = {"type": "refund", "payload": {"order": "A-17", "cents": 1250, "note": "café"}}
WIRE = {"type": "wire", "payload": {"cents": 900000}}
SETTINGS = """
audience = "payments"
tenant = "acme"
{top}

[[issuers]]
did = "{did}"
keys = {keys}
revocations = "{feed}"

[actions]
refund = {{ tier = "medium", min_authority = 2, max_age = 600 }}
wire = {{ tier = "critical", min_authority = 3, max_age = 600 }}

[upstream]
{paths}
{upstream}
"""


def key_of(identity):
    return identity.signing_key().signer.public_key


async def eventually(condition):
    """Waits for a condition, and gives its value."""
    async with asyncio.timeout(20):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class Issuer:
    """`spare` is a second key of the same DID. `served` replaces the honest list: bytes, or an HTTP status."""

    def __init__(self, folder, did="did:web:desk.example"):
        self.identity, self.spare = (Identity.create(folder / name, did) for name in ("issuer", "spare"))
        self.sequence, self.revoked, self.served = 1, {}, None

    def revoke(self, **revoked):
        self.sequence, self.revoked = self.sequence + 1, revoked

    async def approve(self, action=REFUND, approver="p1", *, by=None, changed=None, **terms):
        """An entry for a message's list of Seals. `changed` members are signed along."""
        terms = {"audience": "payments", "tenant": "acme", "authority": 3} | terms
        seal = await issue_seal(by or self.identity, action, approver=approver, **terms)
        if changed:
            core = {k: v for k, v in json.loads(seal).items() if k not in ("public_key", "signature_ed25519")}
            seal = await sign_core(by or self.identity, core | changed)
        return {"approver": approver, "seal": seal}

    async def feed(self, _):
        if isinstance(self.served, int):
            return web.Response(status=self.served)
        return web.Response(body=self.served or await sign_revocations(self.identity, self.sequence, **self.revoked))


class Pager:
    """A webhook. It answers with `status`, and keeps what it has accepted."""

    def __init__(self):
        self.status, self.attempts, self.alerts, self.beats = 200, [], [], 0

    async def take(self, request):
        self.attempts.append((request.headers, body := await request.json()))
        self.alerts += [body] * (self.status == 200)
        return web.Response(status=self.status)

    async def beat(self, _):
        self.beats += 1
        return web.Response()

    async def told(self, kind, subject=None):
        fitting = lambda: [a for a in self.alerts if a["kind"] == kind and subject in (None, a["subject"])]  # noqa: E731
        return (await eventually(fitting))[0]


class RecordingAgent(ScriptedAgent):
    """`seen` has each request's method, target, headers and body, and `ran` the parts of each message."""

    def __init__(self):
        super().__init__()
        self.ran = []

    async def answer(self, method, path, query, headers, body):
        return await super().answer(method, path + (query and f"?{query}"), query, headers, body)

    async def _serve(self, dialect, operation, params):
        if operation != "get" or params["id"] in self.tasks:
            return await super()._serve(dialect, operation, params)
        if "rpc" in dialect:
            return Answer(b'{"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "Task not found"}}')
        return Answer(b'{"error": {"code": 404, "message": "Task not found"}}', status=404)

    def _take(self, message):
        self.ran.append(message.get("parts") or message["content"])
        return super()._take(message | {"parts": [{"text": "an action"}]})


def gated_call(action, seals, dialect="1.0-jsonrpc", operation="send"):
    """The path and the body of a message that carries an action."""
    part = {"data": {"data": action} if dialect == "0.3-rest" else action}
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "metadata": {SLOT: seals}}
    if dialect == "0.3-jsonrpc":
        part["kind"], message["kind"], message["role"] = "data", "message", "user"
    message["content" if dialect == "0.3-rest" else "parts"] = [part]
    legacy = dialect.startswith("0.3")
    params = {"message": message} | ({"configuration": {"blocking": True}} if legacy else {})
    if dialect.endswith("rest"):
        return f"{'/v1' * legacy}/message:{operation}", params
    return "/rpc", {"jsonrpc": "2.0", "id": 1, "method": OPERATIONS[operation][legacy], "params": params}


def outcome_of(text):
    """The last event of a reply, or the code with which it was blocked."""
    lines = [line[5:] for line in text.splitlines() if line.startswith("data:")] or [text]
    reply = json.loads(lines[-1])
    if "error" not in reply:
        result = reply.get("result", reply)
        return result.get("task") or result.get("statusUpdate") or result
    facts = reply["error"].get("data") or reply["error"]["details"]
    return (facts[0]["metadata"] if isinstance(facts, list) else facts)["reason"]


class Scene:
    def __init__(self, folder, identity, stack):
        self.folder, self.identity, self.stack = folder, identity, stack
        self.issuer, self.agent, self.pager = Issuer(folder), RecordingAgent(), Pager()
        self.approve = self.issuer.approve

    async def open(self):
        app = web.Application()
        app.add_routes(
            [web.get("/list", self.issuer.feed), web.post("/page", self.pager.take), web.get("/beat", self.pager.beat)]
        )
        self.services = await self.stack.enter_async_context(serve(app))
        self.upstream = await self.stack.enter_async_context(serve(aiohttp_app(self.agent)))
        self.http = await self.stack.enter_async_context(aiohttp.ClientSession())

    def settings(self, *, top="", upstream="", more="", feed=None, paths='rpc_path = "/rpc"\nrest_path = "/"'):
        keys = json.dumps([b64url(key_of(each)) for each in (self.issuer.identity, self.issuer.spare)])
        feed, did = feed or f"{self.services}/list", self.issuer.identity.did
        path = self.folder / "gate.toml"
        path.write_text(SETTINGS.format(top=top, did=did, keys=keys, feed=feed, upstream=upstream, paths=paths) + more)
        return path

    def paging(self):
        """Settings that send alerts and heartbeats to the pager."""
        watch = f'[alerts]\nwatch_every = 0.05\nheartbeat = "{self.services}/beat"\n'
        return f'{watch}[[alerts.webhooks]]\nurl = "{self.services}/page"\n'

    async def start(self, ledger=None, limits=None, trust_forwarded=False, **settings):
        """Starts a gate in this process."""
        self.ledger = ledger or self.folder / "ledger.db"
        interceptor = Interceptor(self.identity, ledger=self.ledger, limits=limits)
        self.stack.callback(interceptor.close)
        self.gate = Gate(
            self.settings(**settings), interceptor.ledger, agent=self.identity, verifier=interceptor.verifier
        )
        listener = listening_socket()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = proxy_app(
            interceptor, self.upstream, self.url, guard=GateGuard(self.gate), trust_forwarded=trust_forwarded
        )
        runner = web.AppRunner(app, shutdown_timeout=0.2, **RUNNER_OPTIONS)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        self.agent.seen.clear()  # the gate's check of its paths
        return self

    async def post(self, path, body, *, url=None, method="POST", **options):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        target = aiohttp.client.URL((url or self.url) + path, encoded=True)
        async with self.http.request(method, target, data=data, **options) as self.response:
            return outcome_of(await self.response.text())

    async def attempt(self, *seals, action=REFUND, dialect="1.0-jsonrpc", operation="send", **options):
        """ALLOWED, or the code with which it was blocked."""
        outcome = await self.post(*gated_call(action, list(seals), dialect, operation), **options)
        return outcome if isinstance(outcome, str) else "ALLOWED"


@asynccontextmanager
async def sealing_scene(folder, identity):
    async with AsyncExitStack() as stack:
        scene = Scene(folder, identity, stack)
        await scene.open()
        yield scene
