"""a2a-receipts call: joins the card (call_card.py), the exchange (call_session.py) and printing (call_report.py).

The checks are those of a strict client, so nothing unsigned is shown. A running task is polled until it ends or pauses.
The message goes to the card's first JSON-RPC or HTTP+JSON interface on the URL's origin. Anyone on the way could have
written the card, so an interface on another origin is called only with --issuer, and no redirect to one is followed.
--ca-file applies to the agent too. No receipt can be attached, so an agent in the mode `require` refuses the call.
"""

import argparse
import asyncio
import json
import os
import re
import ssl
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import ClientConnectorError, ClientError, ClientSession, ClientTimeout, DummyCookieJar, TCPConnector
from multidict import CIMultiDict

from ..base.atomic import create_file, replace_file
from ..base.encoding import printable
from ..base.errors import ConfigError, Malformed
from ..evidence.exchange import AgentError, Answered, Request, follow
from ..evidence.file import new_evidence, to_bytes
from ..evidence.kept import without_secrets
from ..format import jsontext
from ..format.results import Reason
from ..runtime.authority import Authority
from ..verify.card_keys import CardKeys
from ..verify.expectations import Expectations
from ..verify.verdict import ReceiptRefused
from ..verify.verifier import Verifier
from . import FAILED, complain
from .call_approval import Parked, approving_seals, collect, parked_by
from .call_card import CallFailed, CardRefused, find_interface, http_url, message_request, same_origin
from .call_report import answer_in_words, as_json, error_in_words, refusal_in_words
from .call_session import Line
from .call_signing import Signing
from .checking import keep_verdicts_out_of_the_log
from .reporting import exit_code
from .stamp import stamp
from .trust_options import add_policy_options, add_resolver_options, trust_from

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~]*)", re.ASCII)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the agent's base URL, or its card's")
    add("text", metavar="TEXT", help="the message")
    add("--stream", action="store_true", help="ask for a stream; the answer is still shown only once it is accepted")
    add("--issuer", metavar="DID", help="who must have signed; by default, the did:web of URL")
    add("--card-keys", type=Path, metavar="JWKS", help="send nothing unless a key of this JWK set signed the card")
    add("--identity", type=Path, metavar="DIR", help="sign the message with this identity, a folder made by init")
    add("--sign", action="store_true", help="sign it with A2A_RECEIPTS_KEY, or else with the folder identity")
    add("--acknowledge", action="store_true", help="also sign for the accepted answer, for the agent to keep")
    add("--save", type=Path, metavar="FILE", help="write the request and the reply for verify, replacing FILE")
    add("--tsa", metavar="URL", help="have this RFC 3161 authority put a timestamp into the saved file")
    add("--json", action="store_true", help="print the verdict and the answer as one JSON object")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="sent only to URL's origin; repeatable")
    add("--data", action="append", default=[], metavar="JSON", help="add a data part; repeatable")
    add("--task", metavar="ID", help="continue this task")
    add("--context", metavar="ID", help="continue this conversation")
    add("--wait-for-approval", action="store_true", help="if a gate parks the action, wait and send it with its Seals")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="give up after this long (default: 300)")
    add_resolver_options(parser)
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    keep_verdicts_out_of_the_log()
    call = _Call(args)
    try:
        code = asyncio.run(call.report())
    finally:
        if args.save and call.request:
            evidence = new_evidence(call.request, call.line.replies, call.line.verdicts)
            if call.signing and call.signing.acknowledgement:
                evidence["acknowledgements"] = [call.signing.acknowledgement]
            data = to_bytes(evidence)
            replace_file(args.save, data) if args.save.exists() else create_file(args.save, data, 0o600)
    is_signed = any(each.receipt for each in call.line.verdicts)
    if args.tsa and is_signed and not stamp(args.save, args.tsa, _verifier(args)):
        return code or FAILED
    return code


class _Call:
    def __init__(self, args: argparse.Namespace) -> None:
        """Finds every fault in the arguments before anything is sent."""
        if not (named := http_url(args.url)):
            raise ConfigError("the URL must start with http:// or https://, and hold no password; put that in --header")
        if args.issuer == "":
            raise ConfigError("--issuer is empty; if it came from a shell variable, set that in this terminal")
        if not args.timeout > 0:
            raise ConfigError("--timeout must be a number of seconds above 0")
        if args.save and not _can_write(args.save):
            raise ConfigError(f"--save cannot write a file at {args.save}")
        if args.tsa is not None and not (Authority(args.tsa) and args.save):
            raise ConfigError("--tsa puts a timestamp into the saved file, so it needs --save FILE")
        if args.acknowledge and not (args.identity or args.sign):
            raise ConfigError("--acknowledge signs for the answer, so it needs --identity or --sign")
        self.signing = Signing(args.identity, acknowledges=args.acknowledge) if args.identity or args.sign else None
        self._args, self._named = args, named
        self._card_keys = CardKeys(args.card_keys) if args.card_keys else None
        self._headers = CIMultiDict(map(_header, args.header))
        self._data = [_data(text) for text in args.data]
        self._verifier = _verifier(args)
        self.line = Line(self._verifier, args.issuer)
        self._awaited: Parked | None = None
        self.request: Request | None = None

    async def report(self) -> int:
        args, answered = self._args, None
        try:
            async with asyncio.timeout(args.timeout):
                answered = await (self._ask_with_approval() if args.wait_for_approval else self._ask())
            verdict = answered.verdict
        except ReceiptRefused as refused:
            verdict = refused.verdict
            if verdict.reason is Reason.NO_RECEIPT and self.line.replies and self.line.replies[-1].ends_in_error():
                return self._failed(AgentError(self.line.replies[-1]))
        except (AgentError, CallFailed, Malformed, ClientError, OSError, UnicodeError) as error:
            return self._failed(error)
        if args.json:
            print(as_json(verdict, answered))
        else:
            print("\n".join(answer_in_words(answered) if answered else refusal_in_words(verdict)))
        return exit_code(verdict)

    async def _ask_with_approval(self) -> Answered:
        from ..seal.format.seal import SLOT  # only such a call loads the Seals' code

        try:
            return await self._ask()
        except AgentError as error:
            if not (parked := parked_by(error.reply)):
                raise
        # The refusal holds the secret link to the Seals, so it is not kept for --save.
        self.line, self.request, self._awaited = Line(self._verifier, self._args.issuer), None, parked
        link = printable(str(parked.approval_url), 2000)
        print(f"Waiting for a person to approve the action at\n  {link}", file=sys.stderr, flush=True)
        async with self._session() as session:
            seals = approving_seals(await collect(session, parked.collect_url))
        self._awaited = None
        return await self._ask(metadata={SLOT: seals})

    async def _ask(self, **more: Any) -> Answered:
        """`more` goes into the message."""
        args = self._args
        async with self._session(self._headers) as session:
            interface = await find_interface(session, self._named, self._card_keys)
        headers = self._headers
        if not same_origin(interface.url, self._named):
            elsewhere = f"the card points to another origin, {interface.url.origin()}"
            if not args.issuer:
                raise CallFailed(
                    f"{elsewhere}, so nothing was sent. Anyone on the way could have changed the card. "
                    "If you mean that agent, call it at that address, or say who must sign with --issuer DID"
                )
            complain(f"{elsewhere}; calling it there{', without your headers' if headers else ''}")
            headers = CIMultiDict()
        if args.stream and not interface.streams:
            complain("the card says that the agent does not stream; asking for a whole reply")
        ids = {name: value for name, value in (("taskId", args.task), ("contextId", args.context)) if value}
        request = message_request(
            interface, args.text, self._data, ids | more, stream=args.stream and interface.streams
        )
        request.read()  # what cannot be checked is neither sent nor saved
        expected = Expectations(args.issuer, allow_messages=False, strict=True)
        async with self._session() as session:
            if self.signing:
                named_by_card = interface.issuer if expected.is_at_home(self._named, interface.issuer) else None
                request = await self.signing.sign(request, args.issuer or named_by_card, session, headers)
            self.request = request
            answered = await follow(request, partial(self.line.send, session, headers))
            # The card chose the path that was dialled. On a shared host, that could be a neighbour's.
            if not (verdict := expected.judge_issuer(answered.verdict, self._named, answered.verdict.issuer or "")):
                raise ReceiptRefused(verdict)
            return (
                answered._replace(verdict=await self.signing.conclude(answered.verdict)) if self.signing else answered
            )

    def _session(self, headers: CIMultiDict[str] | None = None) -> ClientSession:
        tls = ssl.create_default_context()
        if self._args.ca_file:
            tls.load_verify_locations(self._args.ca_file)
        connector = TCPConnector(ssl=tls)
        return ClientSession(connector=connector, headers=headers, cookie_jar=DummyCookieJar(), timeout=ClientTimeout())

    def _failed(self, error: Exception) -> int:
        if isinstance(error, AgentError):
            problem, reply = error_in_words(error.reply), self.line.replies[-1]
            if parked_by(reply) and not self._args.wait_for_approval:
                problem += " With --wait-for-approval, this command does that."
            self.line.replies[-1] = reply._replace(body=without_secrets(reply.body, self._headers.values()))
        elif isinstance(error, TimeoutError) and self._awaited:
            problem = f"no decision came within {self._args.timeout:g} seconds; run this again to go on waiting"
        elif isinstance(error, TimeoutError):
            problem = f"no answer within {self._args.timeout:g} seconds; a task may still be running. See --timeout"
        elif isinstance(error, CallFailed | Malformed):
            problem = str(error)
        else:
            problem = f"the connection to the agent failed: {getattr(error, 'message', None) or error}"
            if isinstance(error, ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
                problem += ". Nothing listens there: start the agent, or check the port"
        problem = without_secrets(problem.encode(errors="backslashreplace"), self._headers.values()).decode()
        complain(problem)
        if self._args.json:
            print(json.dumps({"accepted": False, "error": problem}))
        return exit_code(error.verdict) if isinstance(error, CardRefused) else FAILED


def _verifier(args: argparse.Namespace) -> Verifier:
    """Beside pinned documents, --ca-file is for the agent and the desk alone."""
    trust = trust_from(args)
    return (replace(trust, ca_file=None) if trust.did_documents else trust).verifier()


def _header(text: str) -> tuple[str, str]:
    if not (found := _HEADER.fullmatch(text)):
        raise ConfigError("--header takes 'Name: value', in ASCII and on one line")
    return found[1], found[2].strip()


def _data(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except Malformed as error:
        raise ConfigError(f"--data: {error}") from None


def _can_write(path: Path) -> bool:
    folder = path.resolve().parent
    return (path.is_file() or not path.exists()) and folder.is_dir() and os.access(folder, os.W_OK)
