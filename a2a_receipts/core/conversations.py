"""What a client remembers of the messages that it sent, to hold later receipts to them."""

from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from ..base.limits import Limits
from ..base.lru import Lru
from ..format.claims import REQUEST, claims_of, request_digests
from ..format.receipt import CARD_PATH, Receipt
from ..verify import binding
from ..verify.verdict import RefusalCode, Verdict
from ..wire.asked import Asked
from ..wire.digests import join_runs
from ..wire.hashing import Run

Key = tuple[str, str, str]  # origin, tenant, task id
Runs = dict[str, list[Run]]  # by artifact

_ENTRY_BYTES = 400


class Delivered:
    """Every part of a task up to a call's latest pause. A pause costs only what changed since the one before."""

    __slots__ = ("_earlier", "runs", "size")

    def __init__(self, earlier: Runs) -> None:
        self._earlier = earlier
        self.runs = dict(earlier)
        self.size = sum(len(name) + _ENTRY_BYTES * len(runs) for name, runs in earlier.items())

    def update(self, changed: dict[str, Run]) -> None:
        for name, runs in join_runs(self._earlier, changed).items():
            before = self.runs.get(name, [])
            self.size += (0 if before else len(name)) + _ENTRY_BYTES * (len(runs) - len(before))
            self.runs[name] = runs


@dataclass(slots=True)
class Conversation:
    taken: list[Asked] = field(default_factory=list)  # our messages that were answered with the task
    in_doubt: list[Asked] = field(default_factory=list)  # those that were sent, but met an error or silence
    explained: list[str] = field(default_factory=list)  # the requests that accepted receipts have listed
    question: str = ""  # of the latest pause
    awaits_answer: bool = False  # the agent asked for input, and no reply has shown that it got any

    def judge(self, verdict: Verdict, due: list[Asked], state: str, *, strict: bool) -> Verdict:
        """The receipt must list the messages that are `due`, and each message of ours as we sent it."""
        receipt = verdict.receipt
        assert receipt
        listed, ours = request_digests(receipt["claims"]), [*self.taken, *self.in_doubt, *due]
        if due:
            verdict = replace(verdict, not_checked=tuple(filter(binding.ANY_REQUEST.__ne__, verdict.not_checked)))
        # A replica with another ledger may not know an earlier turn, for which we hold the receipt of a pause.
        if any(each.digest not in listed and (each is due[-1] or each.digest not in self.explained) for each in due):
            return _mismatch(verdict, "the receipt does not answer the message that was sent")
        for asked in dict.fromkeys(each for each in ours if each.digest in listed):
            verdict = _judge_address(verdict, receipt, asked, strict=strict)
        known, doubted = {each.digest for each in ours}, {each.digest for each in self.in_doubt}
        if not doubted.issubset(listed):
            # An error proves nothing, since anyone on the way can make one. So the receipt must show that nothing came
            # in the message's stead: no new stranger's message, and no question answered by nobody that we know.
            unexplained = self.awaits_answer and state == "completed" and doubted.isdisjoint(listed)
            if unexplained or not known.union(self.explained).issuperset(listed[1:]):
                return _mismatch(verdict, "a message of yours got no answer, and the agent seems to have got another")
            verdict = verdict.leaving_open("a message of yours that got no answer, and that the receipt does not list")
        if due and not known.issuperset(listed):
            verdict = verdict.leaving_open("the task's other messages, which this client did not send")
        return verdict


class Conversations:
    def __init__(self, limits: Limits) -> None:
        self._cap = limits.claims_per_type - 1  # past it, a receipt keeps only the newest
        # Apart, so that what an agent delivers cannot push out what we sent.
        self._known: Lru[Key, Conversation] = Lru(limits.remembered_tasks, limits.remembered_bytes / 2)
        self._delivered: Lru[Key, Delivered] = Lru(limits.remembered_tasks, limits.remembered_bytes / 2)

    def get(self, key: Key) -> Conversation:
        return self._known.get(key) or Conversation()

    def delivered(self, key: Key) -> Runs | None:
        """Every part so far, if we saw each turn up to the present pause. A copy, since that turn may go on."""
        delivered = self._delivered.get(key)
        return None if delivered is None else dict(delivered.runs)

    def sending(self, key: Key, asked: Asked) -> None:
        known = self.get(key)
        if asked not in known.taken and asked not in known.in_doubt:
            known.in_doubt = [*known.in_doubt[: self._cap], asked]
        self._put(key, known)

    def saw(
        self, key: Key, state: str, answering: Asked | None, delivered: Delivered | None, question: str = ""
    ) -> None:
        """`answering` is our message to which the task was the reply, if it was one."""
        known = self.get(key)
        if answering in known.in_doubt:
            known.in_doubt.remove(answering)
        if answering and answering not in known.taken and len(known.taken) < self._cap:
            known.taken.append(answering)
        known.question = question or known.question
        known.awaits_answer = state == "input-required" or (known.awaits_answer and not answering)
        self._put(key, known)
        self._delivered.pop(key)
        if delivered is not None:
            self._delivered.put(key, delivered, delivered.size)

    def accepted(self, key: Key, listed: list[str]) -> None:
        known = self.get(key)
        if known.taken or len(listed) > 1:
            known.explained = list(dict.fromkeys([*known.explained, *listed]))[: self._cap + 1]
            self._put(key, known)

    def _put(self, key: Key, known: Conversation) -> None:
        self._known.put(key, known, _ENTRY_BYTES * (len(known.taken) + len(known.in_doubt) + len(known.explained)))


def _judge_address(verdict: Verdict, receipt: Receipt, asked: Asked, *, strict: bool) -> Verdict:
    claims = [each for each in claims_of(receipt, REQUEST) if each.get("evidence_sha256") == asked.digest]
    bases = {str(each.get("address_sha256", "")): each.get("base", "") for each in claims}
    if asked.address in bases:
        return verdict
    if list(bases) == [""]:
        return verdict.leaving_open("the tenant, the ids and the exact large integers of your message")
    if asked.tenantless not in bases:
        return _mismatch(verdict, "the agent got your message with another tenant, context, task, reference or integer")
    # The agent saw no tenant in the path. That is right if the prefix dialled is where it says that it lives.
    base, home = bases[asked.tenantless], urlsplit(receipt["subject_card"]).path.removesuffix(CARD_PATH)
    if asked.prefix in (base, f"{home}{base}"):
        return verdict
    if not strict:
        return verdict.leaving_open("whether the path dialled named a tenant: the agent saw none")
    return _mismatch(verdict, "the agent saw no tenant in the path. If a gateway drops a prefix, set its public URL")


def _mismatch(verdict: Verdict, why: str) -> Verdict:
    return verdict.refused(RefusalCode.REQUEST_MISMATCH, why)
