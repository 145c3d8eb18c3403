"""a2a-receipts demo: a real agent and a real caller, over TLS on loopback, with keys that are thrown away."""

import argparse
import asyncio
import logging
import tempfile
from pathlib import Path
from uuid import uuid4

from aiohttp import ClientError, ClientSession

from ..adapters.aiohttp import receipts_client_middleware
from ..format.results import Reason
from ..signing.identity import Identity
from ..signing.keystore import KeyStore
from ..verify.trust import Trust
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier
from . import ACCEPTED, FAILED, complain
from .demo_agent import ALTERED, ANSWER, bound_socket, did_of, serve
from .reporting import causes, heading
from .throwaway_tls import ThrowawayTls, throwaway_tls


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "approve an action yourself: a gate, the desk and a passkey in your browser (needs the desk extra)"
    stories = parser.add_mutually_exclusive_group()
    stories.add_argument("--approval", action="store_true", help=summary)
    summary = "prove an answer after its issuer has revoked the key (needs the webvh extra, and openssl)"
    stories.add_argument("--dispute", action="store_true", help=summary)


def run(args: argparse.Namespace) -> int:
    logging.getLogger("a2a_receipts").setLevel(logging.ERROR)  # each refusal is printed, so it need not be logged
    demo = _approval_demo if args.approval else _dispute_demo if args.dispute else _demo
    # Windows cannot delete a database that is still open.
    with tempfile.TemporaryDirectory(prefix="a2a-receipts-demo-", ignore_cleanup_errors=True) as folder:
        try:
            as_expected = asyncio.run(demo(Path(folder)))
        except ClientError as error:
            complain(f"the demo could not call its own agent: {error}")
            return FAILED
    if not as_expected:
        complain("the demo failed: a verdict is not what it should be")
        return FAILED
    if args.approval:
        print("\nThe demo's keys are gone, so you can delete its passkey.")
        print("For your own desk, see docs/guides/approval.md.")
        return ACCEPTED
    if args.dispute:
        print("\nTo keep such a file yourself: a2a-receipts call URL TEXT --save FILE --tsa URL")
        print("See docs/guides/disputes.md.")
        return ACCEPTED
    print("\nOnly the first was accepted. A receipt records what its issuer claimed; it certifies nothing.")
    print("Next, make an identity of your own: a2a-receipts init --did did:web:YOUR.DOMAIN")
    print("With no domain, use --did did:key, as docs/tutorial.md does.")
    return ACCEPTED


async def _approval_demo(folder: Path) -> bool:
    from ..seal.desk import require_extra

    require_extra()
    from .demo_approval import approval_demo

    return await approval_demo(folder)


async def _dispute_demo(folder: Path) -> bool:
    from .demo_dispute import dispute_demo

    return await dispute_demo(folder)


async def _demo(folder: Path) -> bool:
    tls = throwaway_tls(folder)
    with bound_socket() as home, bound_socket() as second_home, bound_socket() as nobody:  # the last one never listens
        agent = Identity.create(folder / "agent", did_of(home))
        stranger = Identity.create(folder / "stranger", did_of(nobody))
        async with serve(agent, home, tls) as url, serve(stranger, second_home, tls) as stranger_url:
            print(f"An agent at {url} signs its outcomes as {agent.did}.")
            print("Its caller fetches that DID's key over TLS, and checks each reply.")

            reply, verdict = await _call(url, agent.did, tls)
            genuine = _show(f'1. A genuine receipt: the agent answers "{ANSWER}"', verdict, Reason.KEY_RESOLVED)

            _, verdict = await _call(url, agent.did, tls, tampered=True)
            title = f'2. A changed artifact: on its way, the answer becomes "{ALTERED}"'
            changed = _show(title, verdict, Reason.KEY_RESOLVED, "OUTCOME_MISMATCH")

            _, verdict = await _call(stranger_url, stranger.did, tls)
            title = "3. An unreachable DID: another agent answers, but its key cannot be fetched"
            unreachable = _show(title, verdict, Reason.DID_UNRESOLVABLE)

            KeyStore(folder / "agent").revoke("key-1")
            title = "4. A revoked key: the agent revokes its key, and the first reply is checked again"
            revoked = _show(title, await _verifier(tls).verify_task(reply), Reason.KEY_REVOKED)
    return genuine and changed and unreachable and revoked


def _show(title: str, verdict: Verdict, reason: Reason, *refusals: str) -> bool:
    print(f"\n{title}\n   {heading(verdict)}")
    for line in causes(verdict) or ["the receipt matches the agent's key, this request and this answer"]:
        print(f"   {line}")
    as_expected = verdict.reason is reason and tuple(refusal.code for refusal in verdict.refusals) == refusals
    if not as_expected:
        print(f"   WRONG: this should have been {', '.join((reason, *refusals))}")
    return as_expected


def _verifier(tls: ThrowawayTls) -> Verifier:
    """A new one each time: one that had fetched the key already would take minutes to see the revocation."""
    return Trust(allow_hosts=["localhost"], ca_file=tls.ca_file).verifier()


async def _call(url: str, issuer: str, tls: ThrowawayTls, *, tampered: bool = False) -> tuple[bytes, Verdict]:
    verdicts: list[Verdict] = []
    check = receipts_client_middleware(_verifier(tls), issuer=issuer, enforce=False, on_verdict=verdicts.append)
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": "What do I owe?"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    headers = {"A2A-Version": "1.0"} | ({"X-Tamper": "yes"} if tampered else {})
    async with (
        ClientSession(middlewares=[check]) as session,
        session.post(url, json=call, headers=headers, ssl=tls.client_context()) as response,
    ):
        reply = await response.read()
    return reply, verdicts[0] if verdicts else Verdict(Reason.NO_RECEIPT, "the reply was not checked")
