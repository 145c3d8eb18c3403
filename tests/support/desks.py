"""A desk with a gate and an agent, and people who use its routes with a passkey held in software."""

import json
import secrets
import time
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256

import cbor2
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from a2a_receipts.base.encoding import b64url, timestamp
from a2a_receipts.base.listening import bind
from a2a_receipts.seal.desk import accounts
from a2a_receipts.seal.desk.config import DeskConfig, DeskLimits
from a2a_receipts.seal.desk.server import serving

from .sealing import REFUND, gated_call

PRESENT, VERIFIED, ATTESTED = 0x01, 0x04, 0x40


def plain(pieces):
    return "".join(text for _, text in pieces)


class Office:
    """`scene` is a sealing scene, whose issuer's identity the desk takes."""

    def __init__(self, scene, monkeypatch):
        self.scene, self.http, self._monkeypatch = scene, scene.http, monkeypatch
        self.store, self.port, self._running = scene.folder / "desk.db", 0, AsyncExitStack()
        scene.stack.push_async_callback(self.stop)

    async def open(self):
        await self.start()
        self.token = await self.new_token("acme", "payments")
        self._monkeypatch.setenv("DESK_TOKEN", self.token)
        link = f'[desk]\nurl = "{self.url}"\ntoken_env = "DESK_TOKEN"\n'
        await self.scene.start(feed=f"{self.url}/revocations.json", more=link)
        return self

    async def start(self, settings=None, **limits):
        """Or starts again, on the same port and file."""
        await self.stop()
        listener = self._running.enter_context(bind(f"127.0.0.1:{self.port}"))
        self.port = listener.getsockname()[1]
        config = DeskConfig(store=self.store, limits=DeskLimits(**limits), **settings or {})
        self.desk = await self._running.enter_async_context(serving(config, self.scene.issuer.identity, listener))
        self.url, self.origin = f"http://127.0.0.1:{self.port}", self.desk.origin

    async def stop(self):
        await self._running.aclose()

    async def new_token(self, tenant, audience):
        return await self.desk.run(partial(accounts.new_gate_token, tenant=tenant, audience=audience))

    async def invite(self, tenant="acme", authority=3, label="", seconds=60):
        return await self.desk.run(lambda database: accounts.invite(database, tenant, authority, label, seconds))

    async def person(self, tenant="acme", authority=3, counts=True):
        person = Person(self, *await self.invite(tenant, authority), counts)
        assert await person.enrol() == {}
        return person

    async def ask(self, action=REFUND, **options):
        """Sends an action without a Seal, and gives the refusal's metadata with the parked action's `id`."""
        path, body = gated_call(action, [])
        async with self.http.post(self.scene.url + path, json=body, **options) as response:
            facts = (await response.json())["error"]["data"][0]["metadata"]
        return facts | {"id": facts.get("approval_url", "").rpartition("/")[2]}

    async def as_gate(self, path, body, token=None, headers=None):
        headers = {"Authorization": f"Bearer {token or self.token}", "Connection": "close"} | (headers or {})
        async with self.http.post(self.url + path, json=body, headers=headers) as response:
            return await response.json()

    async def park(self, number, source, token=None, parked_with=None, **changed):
        """As a gate would, for a caller at `source`."""
        request = {"tenant": "acme", "audience": "payments", "source": source, "caller": ""}
        request["rule"] = {"tier": "low", "min_authority": 1, "max_age": 60}
        request["action"] = f'{{"payload":{number},"type":"refund"}}'
        headers = {} if parked_with is None else {"Parked-With": json.dumps(parked_with)}
        reply = await self.as_gate("/gate/actions", request | changed, token, headers)
        return reply | {"id": reply.get("approval_url", "").rpartition("/")[2]}

    async def report(self, parked, state="answered", token=None, **changed):
        """Collects an action's Seals, or takes `seal_ids`, and reports their use as a gate would."""
        report = {"run_version": 1, "run_id": f"run-{parked['id']}", "state": state, "at": timestamp(time.time())}
        if "seal_ids" not in changed:
            report["seal_ids"] = [json.loads(each["seal"])["seal_id"] for each in await self.seals(parked)]
        return await self.as_gate("/gate/runs", report | changed, token)

    async def get(self, url):
        async with self.http.get(url, headers={"Connection": "close"}) as response:
            return response.status, await response.json()

    async def seals(self, parked):
        return (await self.get(parked["collect_url"]))[1]["seals"]


class Person:
    def __init__(self, office, reference, invitation, counts=True):
        self.office, self.reference, self.invitation = office, reference, invitation
        self.key, self.id = Ed25519PrivateKey.generate(), secrets.token_bytes(16)
        self.count, self.step, self.session = 0, int(counts), ""

    async def call(self, path, headers=None, **body):
        """The reply, or the code with which it was denied. A header that is None is left out."""
        headers = {"Origin": self.office.origin, "Cookie": f"desk={self.session}", "Connection": "close"} | (
            headers or {}
        )
        headers = {name: value for name, value in headers.items() if value is not None}
        async with self.office.http.post(f"{self.office.url}/api/{path}", json=body, headers=headers) as self.response:
            if "desk" in self.response.cookies:
                self.session = self.response.cookies["desk"].value
            reply = await self.response.json()
        return reply if self.response.ok else reply["code"]

    def _parts(self, kind, options, flags, rp_id="localhost", **client_data):
        self.count += self.step
        client_data = {"type": kind, "challenge": options["challenge"], "origin": self.office.origin} | client_data
        return json.dumps(client_data).encode(), sha256(rp_id.encode()).digest() + bytes([flags]) + self.count.to_bytes(
            4
        )

    def _credential(self, **response):
        coded = {name: b64url(value) for name, value in response.items()}
        return {"id": b64url(self.id), "rawId": b64url(self.id), "type": "public-key", "response": coded}

    def answer(self, options, flags=PRESENT | VERIFIED, **changed):
        client_data, data = self._parts("webauthn.get", options, flags, **changed)
        signature = self.key.sign(data + sha256(client_data).digest())
        return self._credential(clientDataJSON=client_data, authenticatorData=data, signature=signature)

    async def enrol(self, flags=PRESENT | VERIFIED):
        if isinstance(asked := await self.call("enrol/options", invitation=self.invitation), str):
            return asked
        client_data, data = self._parts("webauthn.create", asked["options"], flags | ATTESTED)
        key = cbor2.dumps({1: 1, 3: -8, -1: 6, -2: self.key.public_key().public_bytes_raw()})
        data += bytes(16) + len(self.id).to_bytes(2) + self.id + key
        attestation = cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})
        credential = self._credential(clientDataJSON=client_data, attestationObject=attestation)
        return await self.call("enrol", invitation=self.invitation, credential=credential)

    async def options(self, path, **body):
        return (await self.call(f"{path}/options", **body))["options"]

    async def with_passkey(self, path, **body):
        if isinstance(asked := await self.call(f"{path}/options", **body), str):
            return asked
        return await self.call(path, credential=self.answer(asked["options"]), **body)

    async def decide(self, parked, decision="approved", **more):
        await self.call("show", action=parked["id"])
        return await self.with_passkey("decide", action=parked["id"], decision=decision, **more)

    async def status(self, parked):
        return await self.call("status", action=parked["id"])

    async def rows(self, name, page=0):
        return (await self.call("list", name=name, page=page))["rows"]

    async def alerts(self):
        return {plain(row["kind"]) for row in await self.rows("alerts")}
