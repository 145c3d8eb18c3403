import json
import re
from collections import Counter
from contextlib import aclosing, asynccontextmanager, nullcontext
from math import comb

import pytest
from support import cli, listening_socket, shared

from a2a_receipts.cli import main
from a2a_receipts.format.claims import SEAL, claim
from a2a_receipts.runtime.context import current_task
from a2a_receipts.seal import Gate
from a2a_receipts.seal.drill import drill
from a2a_receipts.seal.drill.kinds import EXTENDED, REGISTRY, STANDARD
from a2a_receipts.seal.format import actions
from a2a_receipts.seal.gate import checks, guard, issuers, spending
from a2a_receipts.seal.gate.decoys import Decoys
from a2a_receipts.seal.gate.desk_client import DeskClient
from a2a_receipts.seal.gate.runs import Run
from a2a_receipts.seal.gate.waiting.agent import AgentCalls
from a2a_receipts.seal.gate.waiting.life import Life
from a2a_receipts.seal.gate.waiting.store import Store


def objects(text):
    *cases, totals = map(json.loads, text.splitlines())
    return cases, totals


@pytest.fixture(scope="module")
def plain():
    done = cli("seal", "drill", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return objects(done.stdout)


def test_none_is_wrong_in_any_dialect(plain):
    cases, totals = plain
    assert [totals[name] for name in ("cases", "allowed", "blocked", "wrong")] == [138, 16, 122, 0]
    assert totals["miss_rate_95"] == [0, round(1 - 0.025 ** (1 / 122), 6)]
    spread = Counter((case["kind"], case["dialect"]) for case in cases)
    for kind, count in Counter(case["kind"] for case in cases).items():
        assert sum(name == kind for name, _ in spread) == min(count, 4)


def test_the_kinds_and_counts_are_the_standards(plain):
    rows = re.findall(r"^(.+)\t(allowed|blocked)\t(\d+)$", shared("specs/human-seal-conformance.txt").read_text(), re.M)
    ours = Counter((case["kind"], "allowed" if case["runs"] else "blocked") for case in plain[0])
    assert [(*key, str(count)) for key, count in ours.items()] == rows


def test_none_of_our_own_kinds_is_wrong(capsys):
    code = main(["seal", "drill", "--extended", "--json"])
    cases, totals = objects(capsys.readouterr().out)
    assert ([case for case in cases if case["fault"]], totals["left_out"], code) == ([], [], 0)
    assert len({case["kind"] for case in cases}) == len(STANDARD + EXTENDED)


async def assert_let_through(kinds, registry=REGISTRY):
    """Every case of these kinds reaches the agent, so nothing but the missing check stood in its way."""
    found = [each async for each in drill.outcomes(registry, kinds)]
    assert found and [each for each in found if (each.runs, each.fault) != (1, "it reached the agent")] == []
    assert drill.Report(kinds, found).totals()["missed"] == len(found)


def kinds_for(*reasons):
    return [kind for kind in STANDARD + EXTENDED if kind.reason in reasons]


def kinds_named(*names):
    return [kind for kind in STANDARD + EXTENDED if kind.name in names]


ROWS = [(table, code) for table in (checks.INTEGRITY, checks.TERMS, checks.TOGETHER) for code in table]


@pytest.mark.parametrize(("table", "code"), ROWS, ids=[code for _, code in ROWS])
async def test_without_one_row_of_the_checks(table, code, monkeypatch):
    monkeypatch.delitem(table, code)
    await assert_let_through(kinds_for(code))


async def test_without_the_key_check(monkeypatch):
    async def any_key(*_):
        pass

    monkeypatch.setattr(issuers.Issuers, "check_key", any_key)
    kinds = kinds_for("UNTRUSTED_KEY", "KEY_REVOKED", "KEY_EXPIRED", "KEY_UNRESOLVABLE")
    kinds += kinds_named("list is signed by a stranger")
    # An issuer that the gate does not know has no list either.
    await assert_let_through([kind for kind in kinds if kind.name != "issuer is not the gate's"])


async def test_without_the_rule_against_the_agents_key(monkeypatch):
    monkeypatch.setattr(issuers.Issuers, "_agents_keys", lambda _: set())
    await assert_let_through(kinds_named("key is the agent's own"))


async def test_without_revocation(monkeypatch):
    monkeypatch.setattr(spending, "is_revoked", lambda *_: False)
    await assert_let_through(kinds_for("REVOKED"))


async def test_without_the_memory_of_earlier_lists(monkeypatch):
    monkeypatch.setattr(spending, "accept_list", lambda _, listed: set(listed.keys))
    await assert_let_through(kinds_named("list was rolled back", "list is signed by a revoked key"))


async def test_without_the_lists_dates(monkeypatch):
    real = issuers.read_revocations

    def redated(text):
        return real(text)._replace(issued_at=issuers.time.time(), expires_at=float("inf"))

    monkeypatch.setattr(issuers, "read_revocations", redated)
    await assert_let_through(kinds_named("list is stale", "list is past its expiry"))


async def test_without_the_lists_signature(monkeypatch):
    monkeypatch.setattr("a2a_receipts.seal.revocations.signature_holds", lambda *_: True)
    await assert_let_through(kinds_named("list was edited"))


async def test_without_consumption(monkeypatch):
    monkeypatch.setattr(spending, "consume", lambda *_: True)
    await assert_let_through(kinds_for("ALREADY_USED"))


async def test_without_the_registry():
    class Anything(dict):
        def get(self, name):
            return super().get(name, REGISTRY["ticket.close"])

    await assert_let_through(kinds_named("action not in the registry"), Anything(REGISTRY))


async def test_without_the_check_of_numbers(monkeypatch):
    monkeypatch.setattr(actions, "_check_numbers", lambda _: None)
    await assert_let_through(kinds_named("number that a double would change"))


async def first_fault():
    async with aclosing(drill.outcomes(REGISTRY, STANDARD)) as found:
        async for each in found:
            if each.fault:
                return each.fault


async def test_running_another_spelling_of_the_payload_is_wrong(monkeypatch):
    real = guard.body_with
    monkeypatch.setattr(guard, "body_with", lambda *args: real(*args).replace(b"12.50", b"12.5"))
    assert await first_fault() == "what ran is not what was approved"


async def test_blocking_for_another_reason_is_wrong(monkeypatch):
    monkeypatch.setitem(checks.TERMS, "OTHER", checks.TERMS["APPROVER_MISMATCH"])
    monkeypatch.delitem(checks.TERMS, "APPROVER_MISMATCH")
    assert await first_fault() == "the answer was OTHER, not APPROVER_MISMATCH"


def test_the_command_fails_and_names_the_cases(monkeypatch, capsys):
    monkeypatch.delitem(checks.TERMS, "TENANT_MISMATCH")
    assert main(["seal", "drill"]) == 1
    out = capsys.readouterr().out
    assert out.count("WRONG seal issued for a different tenant") == 8
    assert "138 cases: 24 allowed, 114 blocked, 8 wrong.\n8 of 122 hostile cases ran." in out


def test_an_operators_registry_lends_only_its_actions(tmp_path):
    with listening_socket() as theirs:
        url = f"http://127.0.0.1:{theirs.getsockname()[1]}"
        (tmp_path / "gate.toml").write_text(
            'version = 1\naudience = "a"\ntenant = "t"\n'
            f'[alerts]\nwebhooks = [{{url = "{url}"}}]\nheartbeat = "{url}"\n'
            f'[[issuers]]\ndid = "did:example:desk"\nrevocations = "{url}"\n'
            '[actions."unlisted.action"]\ntier = "low"\nmin_authority = 1\nmax_age = 0.5\n'
        )
        done = cli("seal", "drill", "--registry", "gate.toml", cwd=tmp_path)
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert (done.returncode, done.stdout.count("Left out")) == (0, 6), done.stderr
    assert "18 cases: 2 allowed, 16 blocked, 0 wrong." in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["gate.toml"]


@pytest.mark.parametrize(("misses", "trials"), [(1, 122), (8, 122), (5, 10), (121, 122)])
def test_each_bound_leaves_two_and_a_half_percent(misses, trials):
    def chance(counts, rate):
        return sum(comb(trials, k) * rate**k * (1 - rate) ** (trials - k) for k in counts)

    low, high = drill.exact_interval(misses, trials)
    assert chance(range(misses, trials + 1), low) == pytest.approx(0.025)
    assert chance(range(misses + 1), high) == pytest.approx(0.025)


def test_when_all_are_missed_the_interval_reaches_one():
    assert drill.exact_interval(10, 10) == pytest.approx((0.025**0.1, 1))


async def faults_in(*names):
    kinds = [kind for kind in EXTENDED if kind.name.partition(": ")[2] in names]
    assert len(kinds) == len(names)
    return Counter([each.fault async for each in drill.outcomes(REGISTRY, kinds)])


async def test_with_undeclared_types_open(monkeypatch):
    monkeypatch.setattr(Gate, "_needs_no_seal", lambda gate, name: name not in gate.config.actions)
    await assert_let_through(kinds_named("no seal needed: a type with a similar name"))


async def test_with_every_type_open_that_comes_without_a_seal(monkeypatch):
    monkeypatch.setattr(Gate, "_needs_no_seal", lambda *_: True)
    await assert_let_through(kinds_named("no seal needed: another type names it in its payload"))


async def test_without_the_screen_for_decoys(monkeypatch):
    monkeypatch.setattr(Decoys, "found_in", lambda *_: set())
    await assert_let_through(kinds_for("DECOY_USED"))


async def test_blocking_a_declared_type_is_wrong(monkeypatch):
    monkeypatch.setattr(Gate, "_needs_no_seal", lambda *_: False)
    assert await faults_in("declared type") == {"the answer was UNREGISTERED_ACTION, not a success": 4}


async def test_claiming_a_seal_that_nobody_gave_is_wrong(monkeypatch):
    @asynccontextmanager
    async def claiming(run):
        await current_task().record([claim(SEAL, "did:example:pinned", "0" * 64)])
        yield run

    monkeypatch.setattr("a2a_receipts.seal.gate.gate.nullcontext", claiming)
    wrong = "its receipt is missing, or does not claim the Seals that were spent"
    assert await faults_in("declared type") == {wrong: 4}


async def test_an_operators_own_types_without_a_seal_are_drilled():
    kinds = kinds_named("no seal needed: declared type")
    found = [(each.action_type, each.fault) async for each in drill.outcomes(REGISTRY, kinds, ["a", "b"])]
    assert found == [("a", None), ("b", None)] * 2


async def test_when_a_task_takes_any_word_of_the_desks_for_approval(monkeypatch):
    real = DeskClient.call

    async def credulous(*args, **options):
        status, reply = await real(*args, **options)
        return status, reply | ({"state": "approved"} if reply.get("seals") else {})

    monkeypatch.setattr(DeskClient, "call", credulous)
    names = "not yet decided", "refused", "expired at the desk"
    await assert_let_through(kinds_named(*(f"waiting task: {name}" for name in names)))


async def test_when_a_task_is_run_without_the_gates_checks(monkeypatch):
    real = Gate.authorised

    def unchecked(gate, action, seals, **options):
        is_a_tasks = isinstance(action, str)
        return nullcontext(Run(action.encode())) if is_a_tasks else real(gate, action, seals, **options)

    monkeypatch.setattr(Gate, "authorised", unchecked)
    kinds = kinds_for("ACTION_MISMATCH", "NOT_APPROVED", "REVOKED", "ALREADY_USED", "SECOND_APPROVER_MISSING")
    await assert_let_through([kind for kind in kinds if kind.name.startswith("waiting task")])


async def test_when_cancelling_a_task_does_nothing(monkeypatch):
    async def ignored(_, key, record, asker):
        return record

    monkeypatch.setattr(Life, "cancel", ignored)
    await assert_let_through(kinds_named("waiting task: cancelled, and then approved"))


async def test_when_a_task_is_anyones(monkeypatch):
    real = Store.key
    monkeypatch.setattr(Store, "key", lambda store, name, asker: real(store, name, asker._replace(credentials="")))
    assert await faults_in("read by another caller", "cancelled by another caller") == {
        "the answer was auth-required, not TASK_NOT_FOUND": 4,
        "the answer was CANCELED, not a success": 4,
    }


async def test_when_a_task_sends_its_action_twice(monkeypatch):
    real = AgentCalls._ask

    async def twice(*args):
        await real(*args)
        return await real(*args)

    monkeypatch.setattr(AgentCalls, "_ask", twice)
    assert await faults_in("approved") == {"it ran 2 times": 4}
