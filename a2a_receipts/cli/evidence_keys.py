"""Where verify takes an evidence file's keys from."""

from typing import Any

from ..base import plugins
from ..evidence.check import OWN_DOCUMENTS, Rules
from ..evidence.file import BUNDLE, Evidence
from ..verify.trust import Trust
from ..verify.verifier import Verifier


def names_resolvers(trust: Trust) -> bool:
    return bool(trust.resolvers or trust.allow_hosts or trust.ca_file or trust.outbound_proxy)


def verifier_for(evidence: Evidence, verifier: Verifier, trust: Trust, rules: Rules) -> Verifier:
    """A bundle is checked offline unless the user names resolvers. `trust` has its documents read already.

    As of a timestamp, the file's shape decides nothing, or a thief would choose the one that hides a revocation.
    """
    pinned: Any = trust.did_documents
    is_bundle = (evidence["format"] == BUNDLE or "task_id" in evidence) and not rules.tsa_roots
    if not rules.believed and (not is_bundle or names_resolvers(trust) or pinned is not None):
        return verifier
    make, saved = plugins.load("resolvers", "map"), evidence.get("did_documents")
    # A did:key or did:jwk is its own document, so those resolvers come before anything that the file says.
    resolvers: list[Any] = [make(pinned or {}), "key", "jwk"]
    if rules.believed and not rules.tsa_roots and type(saved) is dict:
        resolvers.append(make({did: each for did, each in saved.items() if did not in (pinned or {})}))
        resolvers[-1].name = OWN_DOCUMENTS
    return Verifier(resolvers, policy=verifier.policy, profiles=verifier.profiles.values(), limits=verifier.limits)
