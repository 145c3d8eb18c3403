"""Checks an evidence file. Nothing in it is accepted unless all of these hold:

1. It has exactly the members of its version                                          file.py
2. Its request and replies pass the client that checks live calls                     replay.py
3. Its entries lie in its checkpoint, which grows from each that the auditor holds    ledger/bundle_check.py
4. Its receipts are for its one task, and each other is cited by one of them          here
5. Each receipt is accepted: today, or as of its timestamp                            as_of.py
6. As of a timestamp, a trusted one covers each receipt for the task                  here
7. Each receipt for the task answers the request that the auditor holds               request.py
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..format.claims import SUPERSEDES, claims_of
from ..format.receipt import Receipt
from ..format.results import INVALID, Reason
from ..ledger import bundle_check
from ..ledger.held import Held, verify_held, was_genuine
from ..ledger.lineage import name_of
from ..verify.callers import as_upstream
from ..verify.chain import Cited, cited_by
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from ..wire.asked import Asked
from . import answer
from .as_of import AsOfVerifier
from .callers import check_acknowledgements, check_signature, for_callers
from .exchange import Answered
from .file import Evidence, upgraded
from .replay import replay
from .request import answering
from .timestamps import Timestamps

OWN_DOCUMENTS = "the bundle's own documents"

_COMPLETENESS = "whether the log holds other receipts for this task"
_HISTORY = "whether the log was rewritten: that takes a checkpoint held beforehand (--checkpoint)"
_LINKS = "cited receipts that the bundle lacks (--tree shows them)"
_KEYS = "whether the bundle's own DID documents are genuine and current"
_TIMESTAMPS = "the file's timestamps: that takes --as-of-timestamp and --tsa-root"
_OF_THE_TASK = (None, "entry", "receipt")


class Rules(NamedTuple):
    held: Sequence[Held] = ()
    tsa_roots: Sequence[bytes] = ()  # with any, keys are judged as of the file's timestamps
    believed: bool = False  # the file's own DID documents, in that judgement
    dialect: str | None = None
    asked: Asked | None = None


class Part(NamedTuple):
    role: str | None  # bundle, checkpoint, entry, receipt, upstream or held checkpoint; None for the answer
    verdict: Verdict
    in_held_checkpoint: bool | None = None  # for entries


@dataclass
class Report:
    """Truthy only when the whole file is accepted. Otherwise it shows no content."""

    parts: list[Part]
    asked: str | None = None
    answer: str | None = None
    # These decide nothing: the agent said what it said, whoever asked.
    caller: Verdict | None = None  # on the request's signature
    acknowledgements: list[Verdict] = field(default_factory=list)
    grew: bool = False  # its log, from checkpoints that the auditor holds
    # Set if all that stands against the file is that a held checkpoint could not be compared with it.
    undecided: bundle_check.NeedsProof | bundle_check.OtherLog | None = None

    def __bool__(self) -> bool:
        return all(part.verdict for part in self.parts)

    @cached_property
    def verdict(self) -> Verdict:
        """On the answer, or else on the task's first receipt, or else on the file."""
        return next((part for part in self.parts if part.role in _OF_THE_TASK), self.parts[0]).verdict


async def check_file(given: Evidence, verifier: Verifier, rules: Rules) -> Report:
    """Whatever the file holds, it returns a report."""
    try:
        evidence = upgraded(given)  # Step 1
        if "entries" in evidence:
            bundle_check.check_shape(evidence)
        stamps = Timestamps(evidence, rules.tsa_roots) if rules.tsa_roots else None
    except Malformed as error:
        return Report([Part(None if "request" in given else "bundle", Verdict(Reason.MALFORMED, str(error)))])

    def judging(today: Verifier) -> Verifier:
        return AsOfVerifier(today, evidence, stamps, believed=rules.believed) if stamps else today

    today, verifier = verifier, judging(verifier)
    parts, answered = await _parts(evidence, verifier, rules, stamps)
    notes = [_TIMESTAMPS] if evidence.get("timestamps") and not stamps else []
    undecided = None
    if all(part.verdict.receipt for part in parts):  # otherwise not even a signature holds, so nothing can be read
        try:
            lacks_cited = _check_links(evidence, parts)
            notes += await _check_log(evidence, parts, verifier, rules.held)
            notes += [_LINKS] if lacks_cited and "task_id" in evidence else []
        except (bundle_check.NeedsProof, bundle_check.OtherLog) as error:
            fails = any(part.verdict.refusals or part.verdict.result == INVALID for part in parts)
            undecided = None if fails else error
            # What is missing comes after what is wrong.
            parts.insert(len(parts) if fails else 0, Part("bundle", Verdict(Reason.MALFORMED, str(error))))
        except Malformed as error:
            parts.insert(0, Part("bundle", Verdict(Reason.MALFORMED, str(error))))
    notes += [_KEYS] if any(part.verdict.key_source == OWN_DOCUMENTS for part in parts) else []
    report = Report(_all_or_nothing(parts, notes), undecided=undecided)
    if report:
        report.grew = bool(rules.held)
        receipts = [part.verdict.receipt for part in parts if part.role in _OF_THE_TASK and part.verdict.receipt]
        verifier = judging(for_callers(today, receipts))
        report.acknowledgements = await check_acknowledgements(evidence, receipts, verifier)
    if report and answered:
        if answered.message.read().sends:
            report.caller = await check_signature(answered, verifier)
            report.asked = answer.as_text([answer.asked(answered)])
        said = answer.passages(answered)
        report.answer = answer.as_text(said) if said else None
    return report


async def _parts(
    evidence: Evidence, verifier: Verifier, rules: Rules, stamps: Timestamps | None
) -> tuple[list[Part], Answered | None]:
    parts, answered = [], None

    def dated(verdict: Verdict, times: Sequence[float | None]) -> Verdict:  # Step 6
        if not stamps or verdict.receipt is None or all(times):
            return verdict
        why = f"nothing proves when it existed: {stamps.why_not}"
        for earlier in claims_of(verdict.receipt, SUPERSEDES)[:1]:
            why += f". It replaces a receipt that may have one: `ledger bundle {earlier.get('evidence_sha256')}`"
        return verdict.refused(RefusalCode.NOT_TIMESTAMPED, why)

    if "request" in evidence:  # Step 2
        verdict, answered = await replay(evidence, verifier, rules.dialect)
        if isinstance(verifier, AsOfVerifier) and (verdict := dated(verdict, verifier.times)):
            verdict.as_of = verifier.latest  # an answer is only as old as the youngest receipt that it rests on
        parts.append(Part(None, answering(verdict, rules.asked)))  # Step 7
    listed: dict[str, list[Any]] = {
        "checkpoint": [evidence["checkpoint"]] if "checkpoint" in evidence else [],
        "entry": [each["receipt"] for each in evidence.get("entries", ())],
        "receipt": evidence.get("receipts", []),
        "upstream": evidence.get("upstream", []),
    }
    for role, receipts in listed.items():
        for receipt in receipts:
            verdict = as_upstream(await verifier.verify_value(receipt))  # Step 5
            verdict = dated(verdict, [verdict.as_of and verdict.as_of.time] if role in _OF_THE_TASK else ())
            # Any other entry is a cited receipt, which answers another request. Step 4 demands one for the task.
            if role in _OF_THE_TASK and verdict.receipt and verdict.receipt["task_id"] == evidence["task_id"]:
                verdict = answering(verdict, rules.asked)
            parts.append(Part(role, verdict, False if role == "entry" else None))
    return parts, answered


async def _check_log(evidence: Evidence, parts: list[Part], verifier: Verifier, held: Sequence[Held]) -> list[str]:
    """Step 3. It changes `parts`, and gives what is left open."""
    if "checkpoint" not in evidence:
        if held:  # or the file would seem to have passed a check that was never made
            why = "only a bundle with a checkpoint can be compared with a --checkpoint"
            parts[0] = parts[0]._replace(verdict=parts[0].verdict.refused(RefusalCode.NOT_IN_BUNDLE, why))
        return []
    bundle_check.check_proofs(evidence, held)
    held_size = 0
    for each in held:
        if was_genuine(verdict := await verify_held(verifier, each)):
            held_size = max(held_size, each.head.size)
        else:
            parts.append(Part("held checkpoint", verdict))
    places = (place for place, part in enumerate(parts) if part.role == "entry")
    for place, entry in zip(places, evidence["entries"], strict=True):
        inside = entry["position"] < held_size and was_genuine(parts[place].verdict)
        parts[place] = parts[place]._replace(in_held_checkpoint=inside)
    return [_COMPLETENESS, *([] if held else [_HISTORY])]


def _check_links(evidence: Evidence, parts: list[Part]) -> bool:
    """Step 4. Gives whether any cited receipt is absent."""

    def of(*roles: str | None) -> list[Receipt]:
        return [part.verdict.receipt for part in parts if part.role in roles and part.verdict.receipt]

    listed = of("entry", "receipt", "upstream")
    receipts: dict[Cited, Receipt] = {name_of(each): each for each in listed}
    if len(receipts) < len(listed):
        raise Malformed("the bundle holds a receipt twice")
    if "task_id" in evidence:
        ahead = [name_of(each) for each in of("entry", "receipt") if each["task_id"] == evidence["task_id"]]
        if not ahead:
            raise Malformed("no entry is for the task that the bundle names")
        if len({issuer for issuer, _ in ahead}) > 1:
            raise Malformed("the task's receipts are from different issuers")
        if any(name_of(each) not in ahead for each in of(None)):
            raise Malformed("the answer's receipt is not among those of the task that the file names")
    else:
        receipts |= {name_of(each): each for each in of(None)}
        ahead = list(map(name_of, of(None)))
    reached = set(ahead)
    while ahead:
        fresh = [cited for cited in cited_by(receipts[ahead.pop()]) if cited not in reached]
        reached.update(fresh)
        ahead += [cited for cited in fresh if cited in receipts]
    if receipts.keys() - reached:
        raise Malformed("the bundle holds a receipt that is neither a proven one of its task nor cited by one")
    return bool(reached - receipts.keys())


def _all_or_nothing(parts: list[Part], notes: list[str]) -> list[Part]:
    """A script that reads one line's `accepted` must not miss a fault in another."""
    whole, why = all(part.verdict for part in parts), "another part of the bundle does not hold"
    for part in parts:
        part.verdict.not_checked += tuple(notes)
    return [
        part._replace(verdict=part.verdict.refused(RefusalCode.BUNDLE_NOT_ACCEPTED, why))
        if part.verdict and not whole
        else part
        for part in parts
    ]
