"""Human Seals: a person's signed approval of one exact action, and the gate that runs only such actions."""

from .format.seal import SealVerdict, issue_seal, verify_seal
from .gate.gate import Blocked, Gate

__all__ = ["Blocked", "Gate", "SealVerdict", "issue_seal", "verify_seal"]
