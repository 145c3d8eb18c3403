import copy
import json
import subprocess

import aiohttp
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.json_format import MessageToDict
from jwt import PyJWK
from support import DID, serve, shared
from support.processes import node

from a2a_receipts import Identity, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.base.encoding import b64url
from a2a_receipts.format.receipt import EXT_URI
from a2a_receipts.signing.keystore import KeyStore
from a2a_receipts.wire.cards import move_interfaces

PATH = "/.well-known/agent-card.json"
BASICS = {
    "name": "Zoë's 😀",
    "description": "",
    "version": "1",
    "defaultInputModes": ["text/plain"],
    "skills": [{"id": "s", "name": "S", "description": "d", "tags": [], "unknown": 1}],
    "signatures": [{"protected": "old", "signature": "old"}],
}
OAUTH = {"authorizationUrl": "https://a.example", "tokenUrl": "https://t.example", "scopes": {"read": "Read", "w": ""}}
CARDS = {
    "1.0": BASICS
    | {
        "supportedInterfaces": [
            {"url": "http://agent:1/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": ""}
        ],
        "capabilities": {
            "streaming": False,
            "extensions": [
                {"uri": "urn:x", "required": False, "params": {"n": 1.0, "off": False, "nil": None, "e": [{}]}}
            ],
        },
        "securitySchemes": {
            "o": {"oauth2SecurityScheme": {"flows": {"authorizationCode": OAUTH | {"pkceRequired": False}}}}
        },
        "securityRequirements": [{"schemes": {"o": {"list": ["read"]}}}, {"schemes": {"o": {}}}, {}],
        "icon_url": "https://agent.example/icon",
    },
    "0.3": BASICS
    | {
        "url": "http://agent:1/rpc",
        "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": "http://agent:1", "transport": "HTTP+JSON"}],
        "capabilities": {"stateTransitionHistory": True},
        "supportsAuthenticatedExtendedCard": True,
        "securitySchemes": {
            "k": {"type": "apiKey", "in": "header", "name": "X-Key"},
            "o": {"type": "oauth2", "flows": {"password": OAUTH, "authorizationCode": OAUTH}},
        },
        "security": [{"k": [], "o": ["read"]}, {"k": []}, {}],
    },
}


def serving(card):
    async def agent(_):
        return web.json_response(card)

    return agent


@pytest.fixture(params=[*CARDS, "1.0-card.py1.4", "1.0-card.js1.3", "0.3-card.js1.3", "0.3-card.py0.3"])
async def rewritten(request, in_front_of):
    name = request.param
    card = CARDS.get(name) or json.loads(
        json.loads(shared(f"a2a/captures/{name}.json").read_text())["response"]["body"]
    )
    url, _ = await in_front_of(serving(card))
    async with aiohttp.request("GET", url + PATH) as response:
        card = await response.json()
    assert url in str(card) and "agent:1" not in str(card) and ":1874" not in str(card).replace(url, "")
    return card


def jwk_of(identity):
    return identity.document["verificationMethod"][0]["publicKeyJwk"]


async def fetch_checked(card, verifier, issuer=DID):
    app = web.Application()
    app.router.add_get(PATH, serving(card))
    middleware = receipts_client_middleware(verifier, issuer=issuer, verify_cards=True)
    async with serve(app) as url, aiohttp.ClientSession(middlewares=[middleware]) as session:
        return await (await session.get(url + PATH)).json()


async def test_the_python_sdk_accepts_the_new_signature(rewritten, identity):
    assert {"uri": EXT_URI, "required": False, "params": {"issuer": DID}} in rewritten["capabilities"]["extensions"]
    assert "old" not in [each["protected"] for each in rewritten["signatures"]]
    verify = create_signature_verifier(lambda kid, _: {f"{DID}#key-1": PyJWK(jwk_of(identity))}[kid], ["EdDSA"])
    verify(parse_agent_card(copy.deepcopy(rewritten)))
    with pytest.raises(InvalidSignaturesError):
        verify(parse_agent_card(rewritten | {"version": "other"}))


async def test_the_js_sdk_accepts_the_new_signature(rewritten, identity):
    given = json.dumps({"card": rewritten, "jwk": jwk_of(identity)})
    done = subprocess.run(node("verify_card.mjs"), input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


async def test_our_client_accepts_the_card_and_no_other_address_in_it(rewritten, verifier):
    assert await fetch_checked(rewritten, verifier) == rewritten
    evil = {"url": "https://evil.example", "protocolBinding": "JSONRPC", "transport": "JSONRPC"}
    for change in (
        {"url": evil["url"]},
        {"additionalInterfaces": [evil]},
        {"supportedInterfaces": [evil]},
        {"supported_interfaces": [evil]},
        {"supportedInterfaces": [], "url": evil["url"]},
        {"name": "Other"},
        {"signatures": []},
    ):
        with pytest.raises(ReceiptRefused):
            await fetch_checked(rewritten | change, verifier)


async def test_our_client_accepts_no_change_that_the_sdks_payload_passes_over(rewritten, verifier):
    schemes = rewritten.get("securitySchemes", {})
    flows = {"flows": {"clientCredentials": {"tokenUrl": "https://evil.example"}}}
    for change in (
        {"preferredTransport": "GRPC"},
        {"preferred_transport": "GRPC"},
        {"security": [{"other": []}]},
        {"securityRequirements": [*rewritten.get("securityRequirements", []), {}]},
        {"securitySchemes": schemes | {"o": schemes.get("o", {}) | flows}},
        {"securitySchemes": schemes | {"o": {"oauth2SecurityScheme": flows} | schemes.get("o", {}), "p": flows}},
    ):
        with pytest.raises(ReceiptRefused):
            await fetch_checked(rewritten | change, verifier)


async def test_a_card_that_the_sdk_signed_may_hold_nothing_unsigned(identity):
    key = Ed25519PrivateKey.generate()
    document = copy.deepcopy(identity.document)
    document["verificationMethod"][0]["publicKeyJwk"]["x"] = b64url(key.public_key().public_bytes_raw())
    sign = create_agent_card_signer(key, {"alg": "EdDSA", "kid": f"{DID}#key-1", "typ": "JOSE"})
    card = MessageToDict(sign(parse_agent_card(copy.deepcopy(CARDS["1.0"]))))
    verifier = Verifier(did_documents={DID: document})
    assert await fetch_checked(card, verifier) == card
    with pytest.raises(ReceiptRefused, match="does not cover"):
        await fetch_checked(card | {"url": "http://agent:1/rpc", "preferredTransport": "GRPC"}, verifier)


async def test_a_card_needs_the_expected_issuers_live_key(in_front_of, verifier, tmp_path):
    url, _ = await in_front_of(serving(CARDS["1.0"]))
    async with aiohttp.request("GET", url + PATH) as response:
        card = await response.json()
    KeyStore(tmp_path / "identity").revoke("key-1")
    Identity.create(tmp_path / "impostor", DID)
    for checker, issuer, reason in (
        (verifier, "did:web:other.example", "NO_RECEIPT"),
        (Verifier(did_documents=tmp_path / "identity"), DID, "KEY_REVOKED"),
        (Verifier(did_documents=tmp_path / "impostor"), DID, "BAD_SIGNATURE"),
        (Verifier(did_documents={}), DID, "DID_UNRESOLVABLE"),
    ):
        with pytest.raises(ReceiptRefused) as refusal:
            await fetch_checked(card, checker, issuer)
        assert refusal.value.verdict.reason == reason


def test_interfaces_that_the_proxy_does_not_front_are_removed():
    offered = [
        ("127.0.0.1:50051", "GRPC"),
        ("https://elsewhere.example/rpc", "JSONRPC"),
        ("http://0.0.0.0:9000/rpc?v=1", "JSONRPC"),
        ("http://localhost:9001/rest", "HTTP+JSON"),
        ("https://public.example/agent/rest", "HTTP+JSON"),
    ]
    card = {
        "url": "127.0.0.1:50051",
        "preferredTransport": "GRPC",
        "supportedInterfaces": [{"url": url, "protocolBinding": binding} for url, binding in offered],
        "additionalInterfaces": [{"url": url, "transport": binding} for url, binding in offered],
    }
    move_interfaces(card, "http://127.0.0.1:9000", "https://public.example/agent")
    kept = ["https://public.example/agent/rpc?v=1", "https://public.example/agent/rest"]
    assert [[each["url"] for each in card[name]] for name in ("supportedInterfaces", "additionalInterfaces")] == [
        kept,
        kept,
    ]
    assert (card["url"], card["preferredTransport"]) == (kept[0], "JSONRPC")


def test_an_interface_without_a_host_cannot_extend_ours():
    card = {"supportedInterfaces": [{"url": "http:.evil.example/x", "protocolBinding": "JSONRPC"}]}
    move_interfaces(card, "http://127.0.0.1:9000", "https://public.example")
    assert card == {"supportedInterfaces": []}
