"""What the A2A specification allows or demands, where the official SDKs do not show it."""

import json
from urllib.parse import unquote

import pytest
from multidict import CIMultiDict
from support import DID

from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.base.encoding import b64url
from a2a_receipts.base.limits import Limits
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.checkpoint import CHECKPOINT_PATH
from a2a_receipts.runtime.cards import CardWriter
from a2a_receipts.runtime.incoming import Incoming
from a2a_receipts.seal.gate.refusals import BLOCKED
from a2a_receipts.verify.cards import verify_card
from a2a_receipts.wire import refusals
from a2a_receipts.wire.calls import read_route
from a2a_receipts.wire.cards import specified_payload


@pytest.fixture
def signer(tmp_path):
    return Identity.create(tmp_path / "identity", DID)


def test_our_own_error_codes_are_outside_the_reserved_ranges():
    assert (refusals.UNVERIFIABLE.rpc_code, refusals.UNAVAILABLE.rpc_code) == (-31090, -31091)
    assert BLOCKED.rpc_code == -31092


@pytest.mark.parametrize(
    ("query", "header", "dialect"),
    [("A2A-Version=1.0", "", "1.0-rest"), ("A2A-Version=1.0", "0.3", "0.3-rest"), ("x=1.0", "", "0.3-rest")],
)
def test_the_version_may_stand_in_the_query(query, header, dialect):
    assert read_route("GET", "/v1/tasks/7", query, header).dialect.name == dialect


def test_a_list_in_0_3_is_a_bare_array_which_is_never_taken_for_whole():
    call = read_route("GET", "/v1/tasks", "", "")
    events = call.read_reply([{"id": "a"}, {"id": "b", "status": {"state": "TASK_STATE_CANCELLED"}}])
    assert [(each.task_id, each.state, each.path) for each in events] == [
        ("a", "unknown", (0,)),
        ("b", "canceled", (1,)),
    ]
    assert not call.shows_whole_tasks(events)


def test_the_specified_payload_drops_only_defaults_of_plain_fields():
    def card(**plain):
        flow = {"tokenUrl": "", "scopes": {"refreshUrl": ""}, **plain.get("flow", {})}
        extension = {"uri": "u", "params": {"description": "", "required": False}, **plain.get("extension", {})}
        return {
            "description": "",
            "iconUrl": "",
            "capabilities": {"streaming": False, "extensions": [extension]},
            "skills": [{"description": "", "tags": [], **plain.get("skill", {})}],
            "securitySchemes": {"a/b": {"oauth2SecurityScheme": {"flows": {"authorizationCode": flow}}}},
            "securityRequirements": [{"schemes": {"a/b": plain.get("scopes", {})}}],
        }

    full = card(
        flow={"refreshUrl": "", "pkceRequired": False},
        extension={"required": False, "description": ""},
        skill={"examples": [], "securityRequirements": []},
        scopes={"list": []},
    )
    assert specified_payload(full | {"signatures": [{}]}) == canonical(card())


async def test_cards_are_signed_and_checked_by_the_specified_payload_too(signer):
    plain = {"name": "n", "description": "", "skills": []}
    card = json.loads(
        await CardWriter(signer, Limits()).rewrite(json.dumps(plain).encode(), in_result=False, move=None)
    )
    extension = dict(card["capabilities"]["extensions"][0])
    del extension["required"]
    payload, key = b64url(canonical(plain | {"capabilities": {"extensions": [extension]}})), signer.signing_key()

    async def signature(protected):
        return {"protected": protected, "signature": b64url(await key.sign(f"{protected}.{payload}".encode()))}

    assert await signature(card["signatures"][0]["protected"]) in card["signatures"]
    card["signatures"] = [await signature(b64url(canonical({"alg": key.profile.jws_alg, "kid": key.kid})))]
    verifier = Verifier(did_documents={DID: signer.document})
    assert await verify_card(card, verifier, DID.__eq__)
    assert (await verify_card(card | {"url": "https://other.example"}, verifier, DID.__eq__)).reason == "BAD_SIGNATURE"


@pytest.mark.parametrize("roots", [(), ("/a2a",)])
async def test_whatever_the_interceptor_would_handle_concerns_it(tmp_path, roots):
    identity = Identity.create(tmp_path / "identity", "did:web:agent.example:team")
    interceptor = Interceptor(identity, ledger=tmp_path / "ledger.db")
    call = b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "7"}}'
    ends = [
        "",
        "/",
        "/rpc",
        "/TASKS/7",
        "/%74asks/a%2Fb",
        "/ta%C5%BFks",
        "/v1/card",
        "/extendedAgentCard",
        "/tasks;x/7",
    ]
    ends += ["/message%3Asend", "/.well-known/agent.json", "/team/did.json", CHECKPOINT_PATH]
    handled = 0
    for raw in [start + end for start in ("", "/a2a", "/A2A", "/x/../a2a", "//a2a", "/other") for end in ends]:
        for method, body in (("GET", None), ("POST", None), ("GET", call), ("POST", call)):

            async def read(chunks=[body]):  # noqa: B006
                return chunks.pop() if chunks else b""

            request = Incoming(method, unquote(raw), "", CIMultiDict(), body and read, raw_path=raw)
            if await interceptor.server.begin(request, roots) is not None:
                handled += 1
                assert interceptor.server.screen(roots)(request.path, bool(body)), (method, raw)
    interceptor.close()
    assert handled > 100
