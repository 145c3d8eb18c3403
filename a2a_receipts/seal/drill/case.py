"""One case of the drill. It starts as a call that must be allowed, and its kind then changes one thing."""

import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from ...base.encoding import timestamp
from ...format.claims import OUTCOME, SEAL
from ...signing.identity import Identity
from ...wire.dialects import REST_03, RPC_03, Dialect
from ..config import Rule
from ..format import canonical
from ..format.seal import APPROVED, PERSON, SLOT, VERSION, content_hash, sign_core
from .stage import AUDIENCE, TENANT, Stage

Json = dict[str, Any]
# The gate's reason for blocking, if any, and the parts of each request that reached the agent.
Result = tuple[str | None, list[Any]]

# Within the clock skew that a gate allows, so that a Seal outlasts even a max_age of under a second.
_DATED_AHEAD_SECONDS = 10


@dataclass
class Approval:
    signer: Identity
    core: Json
    presented_as: str | None
    after_signing: Callable[[Json], Json | None] = field(default=lambda seal: seal)

    async def entry(self) -> Json:
        seal = self.after_signing(json.loads(await sign_core(self.signer, self.core)))
        entry = {"approver": self.presented_as, "seal": seal and json.dumps(seal)}
        return {name: value for name, value in entry.items() if value}


class Case:
    def __init__(self, stage: Stage, action_type: str, rule: Rule, dialect: Dialect, turn: int) -> None:
        stage.reset_feed()
        self.stage, self.rule, self.dialect, self.turn = stage, rule, dialect, turn
        payload = {"amount": canonical.Number("12.50"), "note": "café \U0001f600", "reference": secrets.token_hex(8)}
        self.action: Json = {"type": action_type, "payload": payload}
        self.approvals = [self.new_approval() for _ in range(rule.approvers)]
        # Of a critical action's two Seals, each takes its turn at being the bad one.
        self.target = self.approvals[turn % rule.approvers]
        self.message: Json = {}  # these three ride along with a good call
        self.params: Json = {}
        self.parts: list[Json] = []
        self.path = "/" if dialect.rpc else "/v1/message:send" if dialect.legacy else "/message:send"
        self.rewrite_body: Callable[[bytes], bytes] = lambda body: body
        self.play: Callable[[], Awaitable[Result]] = self.send  # what the case is judged by
        self.fault: str | None = None  # of a step that prepares the case

    def new_approval(self) -> Approval:
        approver, now = secrets.token_hex(8), time.time()
        core = {
            "seal_version": VERSION,
            "seal_id": secrets.token_hex(16),
            "issuer": self.stage.issuer.did,
            "audience": AUDIENCE,
            "tenant": TENANT,
            "action_type": self.action["type"],
            "content_hash": content_hash(self.action),
            "decision": APPROVED,
            "approver": approver,
            "approver_kind": PERSON,
            "authority": self.rule.min_authority,
            "issued_at": timestamp(now + _DATED_AHEAD_SECONDS),
            "expires_at": timestamp(now + 900),
            "oversight": {},
        }
        return Approval(self.stage.issuer, core, approver)

    @property
    def approved(self) -> list[Json]:
        """The parts of the one message that the agent may get."""
        part = {"data": {"data": self.action} if self.dialect is REST_03 else self.action}
        return [part | {"kind": "data"} if self.dialect is RPC_03 else part]

    async def send(self) -> Result:
        message: Json = {"messageId": secrets.token_hex(8), "role": "ROLE_USER", "metadata": {}} | self.message
        message |= {"kind": "message", "role": "user"} if self.dialect is RPC_03 else {}
        message["content" if self.dialect is REST_03 else "parts"] = self.approved + self.parts
        if self.approvals:
            message["metadata"] = message["metadata"] | {SLOT: [await each.entry() for each in self.approvals]}
        body = {"message": message} | self.params
        if self.dialect.rpc:
            method = "message/send" if self.dialect.legacy else "SendMessage"
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": body}
        return await self.stage.call("POST", self.path, self.rewrite_body(canonical.dumps(body)), self.dialect)

    @property
    def claims_fit(self) -> bool:
        """Whether the latest reply has a receipt, which claims as many Seals as the action needs."""
        needed = len(self.approvals) if self.action["type"] in self.stage.registry else 0
        return f'"{OUTCOME}"'.encode() in self.stage.reply and self.stage.reply.count(f'"{SEAL}"'.encode()) == needed

    async def send_first(self, expected: str | None = None) -> None:
        """A case whose preparation went astray proves nothing, and so is wrong."""
        reason, ran = await self.send()
        if (reason, ran) != (expected, [] if expected else [self.approved]):
            self.fault = (
                f"the call that prepares it was answered with {reason or 'a success'}, and ran {len(ran)} times"
            )
