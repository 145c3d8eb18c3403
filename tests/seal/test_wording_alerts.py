import ast
import importlib
import re

import pytest
from support import ROOT

from a2a_receipts.seal.alerts.wording import HELD_BACK, OF_A_GATE, OF_THE_DESK, UNKNOWN, VARIANTS, Known, word

KINDS = OF_A_GATE | OF_THE_DESK


def kinds_raised():
    """The kind given to each `Alert(...)` of the desk's and each `alerts.report(...)` of a gate's."""
    for path in (ROOT / "a2a_receipts/seal").rglob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            called = ast.unparse(call.func)
            of_the_desk = called.split(".")[-1] == "Alert" and not isinstance(call.args[0], ast.Starred)
            if of_the_desk or called.endswith("alerts.report"):
                module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
                yield of_the_desk, eval(ast.unparse(call.args[of_the_desk]), vars(module))


def test_every_kind_that_is_raised_has_a_wording():
    pytest.importorskip("webauthn")
    raised = set(kinds_raised())
    assert {kind for of_the_desk, kind in raised if not of_the_desk} == OF_A_GATE.keys()
    assert {"revoked", "action_parked"} <= {kind for of_the_desk, kind in raised if of_the_desk} <= OF_THE_DESK.keys()


def test_the_manual_gives_each_kind_its_severity():
    rows = re.findall(r"^\| (`[^|]+`) \| (\w+) \|", (ROOT / "docs/reference/gate.md").read_text(), re.M)
    listed = {kind: severity for kinds, severity in rows for kind in re.findall(r"\w+", kinds) if kind in KINDS}
    assert listed == {kind: each.severity for kind, each in KINDS.items()}


@pytest.mark.parametrize(("kind", "subject"), [*((kind, "{x}") for kind in KINDS), *VARIANTS])
def test_each_wording_is_whole(kind, subject):
    words = word(kind, subject, "{y}", Known())
    assert words.title != UNKNOWN.title and "_" not in words.title and words.summary.endswith(".")
    assert words.advice or words.severity == "routine"
    assert (words.severity == "critical") == (kind == "decoy_used")


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        (
            ("outcome_unknown", "0179827", "Seals were consumed at 2026-10-01T09:30:00Z for refund sha256:ab, which"),
            'the action "refund" was sent at 2026-10-01T09:30:00Z, but the agent did not answer.',
        ),
        (("control_dark", "revocations of did:web:a.example", "HTTP 500"), "the revocation list of did:web:a.example."),
        (("approval_refused", "NOT_UNDERSTOOD", "it is not JSON"), "a Seal for an action, and the gate blocked it"),
        (("concern", "", HELD_BACK), "More concerns came"),
        (("disk_low", "/var", "9% left"), '"disk low". It says: /var - 9% left'),
    ],
)
def test_alerts_of_other_releases_read_sensibly(stored, said):
    assert said in word(*stored, Known()).summary
