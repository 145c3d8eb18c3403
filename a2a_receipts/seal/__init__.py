"""Human Seals: a person's signed approval of one exact action, and the gate that runs only such actions.

How the Human Seal standard v0.1 is met, beyond the checks that gate/gate.py lists:

- The enforcement point is outside the agent if nothing but the proxy can reach the agent.
- A Seal is consumed in the gate's ledger, and not at its issuer.
- That the approver is a person is the issuer's word. The desk demands a passkey, but `issue_seal` signs what it gets.
- The desk's references for approvers are random. The gate compares references, and does not judge their form.
- Controls that go dark raise an alert. We have nothing that the standard calls a lane.
- Planting decoys and publishing the drill's results are left to the operator.
- The standard gives no criteria for its level 3.
"""

from .format.seal import SealVerdict, issue_seal, verify_seal
from .gate.gate import Blocked, Gate

__all__ = ["Blocked", "Gate", "SealVerdict", "issue_seal", "verify_seal"]
