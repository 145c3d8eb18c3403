import pytest
from support.callers import DIALECTS
from support.command_line import run
from support.sealing import REFUND, gated_call
from support.shells import evidence

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal import Blocked, Gate

OPEN = 'actions_without_seal = ["balance"]'
BALANCE = {"type": "balance", "payload": {"account": 7}}


async def test_a_declared_type_runs_and_its_receipt_claims_no_seal(scene):
    await scene.start(top=OPEN)
    seal = await scene.approve()
    for dialect in DIALECTS:
        for seals in ([], [seal], [await scene.approve(BALANCE)]):
            task = await scene.post(*gated_call(BALANCE | {"payload": {"account": 7.0}}, seals, dialect))
            assert evidence(task, "a2a.outcome") and not evidence(task, "a2a.seal")
            passed = scene.agent.seen[-1][3]
            assert b'{"account":7}' in passed and b"seal" not in passed
    assert run("seal", "runs", "--ledger", scene.ledger, "--json").lines == []
    assert await scene.attempt(seal) == "ALLOWED"


async def test_everything_else_stays_blocked(scene):
    settings = scene.settings(top=OPEN)
    decoy = run("seal", "decoy", "--gate", settings, "--label", "key").out.split()[0]
    await scene.start(top=OPEN)
    for name in ("Balance", "balance ", "balanc", "b", "*", ""):
        assert await scene.attempt(action=BALANCE | {"type": name}) == "UNREGISTERED_ACTION"
    assert await scene.attempt(action=REFUND) == "NO_SEAL"
    assert await scene.attempt(action=BALANCE | {"also": REFUND}) == "MALFORMED_ACTION"
    assert await scene.attempt(action=BALANCE | {"payload": decoy}) == "DECOY_USED"
    assert scene.agent.seen == []


async def test_as_a_library_call(scene):
    async def perform(action):
        return action

    decoy = run("seal", "decoy", "--gate", scene.settings(top=OPEN), "--label", "key").out.split()[0]
    async with Gate(scene.settings(top=OPEN), scene.folder / "ledger.db") as gate:
        assert await gate.run(BALANCE, None, perform) == BALANCE
        for action, code in ((REFUND, "NO_SEAL"), (BALANCE | {"payload": decoy}, "DECOY_USED")):
            with pytest.raises(Blocked, match=code):
                await gate.run(action, [], perform)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top": 'actions_without_seals = ["balance"]'}, "did you mean actions_without_seal"),
        ({"top": 'actions_without_seal = "balance"'}, "must be a list"),
        ({"top": "actions_without_seal = true"}, "must be a list"),
        ({"top": 'actions_without_seal = ["refund"]'}, "refund is under both"),
        ({"more": "[actions.balance]"}, "tier is missing"),
        ({"more": '[actions.balance]\ntier = "none"\nmin_authority = 0\nmax_age = 1'}, "must be one of"),
        ({"more": '[actions.a]\ntier = "low"\nmin_authority = 1\nmax_age = 1\nshow = ["a..b"]'}, "payee.name"),
    ],
)
async def test_a_slip_in_the_settings_opens_nothing(scene, settings, message):
    with pytest.raises(ConfigError, match=message):
        Gate(scene.settings(**settings), scene.folder / "ledger.db")
