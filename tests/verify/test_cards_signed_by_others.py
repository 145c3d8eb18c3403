"""Cards that the official SDKs signed, checked against a JWK set."""

import asyncio
import copy
import hmac
import json
import subprocess

import aiohttp
import httpx
import pytest
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from google.protobuf.json_format import ParseDict
from jwt.algorithms import get_default_algorithms
from support import DID, serve
from support.command_line import run
from support.processes import node
from support.scripted_agent import ScriptedAgent
from support.shells import serve_behind

from a2a_receipts import Identity, Interceptor, ReceiptRefused
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.base.encoding import b64url
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.verify.card_keys import CardKeys
from a2a_receipts.verify.cards import verify_card_by_keys
from a2a_receipts.wire.card_payload import card_payload, signing_input

WELL_KNOWN = "/.well-known/agent-card.json"
RSA = rsa.generate_private_key(65537, 2048)
KEYS = {
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    **dict.fromkeys(["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"], RSA),
}
SKILL = {"id": "quote", "name": "Quote", "description": "Prices", "tags": ["price"]}
CARD = {
    "name": "Quötes ✓",
    "description": "Prices things",
    "version": "1",
    "supportedInterfaces": [
        {"url": f"https://agent.example/{path}", "protocolBinding": binding, "protocolVersion": version}
        for version in ("1.0", "0.3")
        for path, binding in (("rpc", "JSONRPC"), ("rest", "HTTP+JSON"))
    ],
    "capabilities": {
        "streaming": False,
        "extendedAgentCard": True,
        "extensions": [{"uri": "urn:x", "params": {"n": 1}}],
    },
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [SKILL],
}
NEEDS = [{"schemes": {"oauth": {"list": ["read"]}}}, {"schemes": {"key": {}}}]
FLOW = {"tokenUrl": "https://login.example/token", "scopes": {"read": "Reads"}}
GUARDED = CARD | {
    "securitySchemes": {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "bearer": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}},
        "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}},
        "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://login.example"}},
        "tls": {"mtlsSecurityScheme": {}},
    },
    "securityRequirements": NEEDS,
    "skills": [SKILL | {"securityRequirements": NEEDS}],
}


def jwk(alg, key=None, /, **more):
    return get_default_algorithms()[alg].to_jwk((key or KEYS[alg]).public_key(), as_dict=True) | {"kid": "k"} | more


def pem(alg):
    return KEYS[alg].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def by_python(alg="ES256", card=GUARDED, **header):
    """As the SDK's server serves it, with the members of 0.3 that it adds after signing."""
    sign = create_agent_card_signer(pem(alg), {"kid": "k", "alg": alg, "typ": "JOSE"} | header)
    return json.loads(json.dumps(agent_card_to_dict(sign(ParseDict(card, AgentCard())))))


async def outcome(card, *keys):
    verdict = await verify_card_by_keys(card, CardKeys({"keys": list(keys)}))
    return "accepted" if verdict else verdict.refusals[0].code if verdict.refusals else verdict.reason


@pytest.fixture(scope="module")
def by_js():
    jobs = [{"card": CARD, "pem": pem(alg), "header": {"kid": "k", "alg": alg, "typ": "JOSE"}} for alg in KEYS]
    done = subprocess.run(node("sign_cards.mjs"), input=json.dumps(jobs).encode(), capture_output=True, check=True)
    return dict(zip(KEYS, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("alg", KEYS)
@pytest.mark.parametrize("sdk", ["python", "js"])
async def test_each_algorithm_of_each_sdk(sdk, alg, request):
    card = by_python(alg) if sdk == "python" else request.getfixturevalue("by_js")[alg]
    others = [jwk(each) for each in KEYS if KEYS[each] is not KEYS[alg]]
    assert await outcome(card, *others, jwk(alg)) == "accepted"
    assert await outcome(card, *others) == "BAD_SIGNATURE"
    assert await outcome(card | {"name": "Other"}, jwk(alg)) == "BAD_SIGNATURE"


def paths(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    return [path] if inside is None else [found for name, each in inside for found in paths(each, (*path, name))]


async def test_no_value_of_a_served_card_can_be_changed_though_some_are_unsigned():
    served = by_python()
    assert {"url", "additionalInterfaces", "security", "supportsAuthenticatedExtendedCard"} <= served.keys()
    for *parents, last in (path for path in paths(served) if path[0] != "signatures"):
        holder = card = copy.deepcopy(served)
        for name in parents:
            holder = holder[name]
        holder[last] = "https://elsewhere.example"
        assert await outcome(card, jwk("ES256")) != "accepted", (parents, last)


@pytest.mark.parametrize(
    "added",
    [
        {"note": "x"},
        {"security": [{"oauth": ["write"]}]},
        {"url": "https://agent.example/rest"},
        {"additionalInterfaces": [{"url": "https://elsewhere.example", "transport": "JSONRPC"}]},
    ],
)
async def test_a_member_that_says_something_new_is_refused(added):
    assert await outcome(by_python() | added, jwk("ES256")) == "UNSIGNED_MEMBERS"


async def test_a_keys_own_members_narrow_what_it_checks():
    card, nameless = by_python("PS256"), {name: value for name, value in jwk("PS256").items() if name != "kid"}
    assert await outcome(card, nameless) == await outcome(card, jwk("PS256", alg="PS256")) == "accepted"
    assert await outcome(card, jwk("PS256", alg="RS256")) == "BAD_SIGNATURE"
    assert await outcome(card, jwk("PS256", kid="other")) == "NO_RECEIPT"
    assert await outcome(card, jwk("PS256", use="enc"), {"kty": "new"}, jwk("ES256", kid="other")) == "NO_RECEIPT"


def with_signature(header, sign):
    protected = b64url(json.dumps({"kid": "k"} | header).encode())
    signature = sign(signing_input(protected, card_payload(CARD)))
    return CARD | {"signatures": [{"protected": protected, "signature": b64url(signature)}]}


async def test_a_header_cannot_choose_an_algorithm_that_the_key_is_not_for():
    keys = [jwk(alg) for alg in ("RS256", "ES256", "EdDSA")]
    public = RSA.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def signing(alg, key):
        return lambda message: get_default_algorithms()[alg].sign(message, KEYS[key])

    assert await outcome(with_signature({"alg": "ES256"}, signing("ES256", "ES256")), *keys) == "accepted"
    for alg, sign in [
        ("none", lambda message: b""),
        ("HS256", lambda message: hmac.digest(public, message, "sha256")),
        ("ES384", signing("ES384", "ES256")),
        ("RS256", signing("ES256", "ES256")),
        ("ES256", lambda message: bytes(64)),
        *((alg, lambda message: b"") for alg in KEYS),
    ]:
        assert await outcome(with_signature({"alg": alg}, sign), *keys) == "BAD_SIGNATURE", alg
    critical = with_signature({"alg": "ES256", "crit": ["b64"], "b64": True}, signing("ES256", "ES256"))
    assert await outcome(critical, *keys) == "NO_RECEIPT"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "a JWK set is"),
        ([jwk("ES256")], "a JWK set is"),
        ({"keys": ["k"]}, "a JWK set is"),
        ({"keys": []}, "no key is"),
        (jwk("ES256", alg="RS256"), "no key is"),
        ({"keys": [jwk("ES256")] * 65}, "at most 64"),
        ({"kty": "oct", "k": "c2VjcmV0"}, "holds a secret"),
        (jwk("ES256", d="c2VjcmV0"), "holds a secret"),
        (jwk("ES256", crv=[]), "must be strings"),
        (jwk("ES256", x=jwk("ES256")["y"]), "key 1 cannot be used"),
        (jwk("ES256", x=None), "key 1 cannot be used"),
        ({"kty": "RSA", "e": "AQAB"}, "key 1 cannot be used"),
        (jwk("RS256", e="AQ"), "key 1 cannot be used"),
        (jwk("EdDSA", x="AA"), "key 1 cannot be used"),
        (jwk("RS256", rsa.generate_private_key(65537, 1024)), "2048 bits"),
        ("absent.json", "No such file"),
    ],
)
def test_a_set_that_cannot_be_used_says_why(keys, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        ReceiptsTransport(verify_cards=keys)
    assert "c2VjcmV0" not in str(raised.value)


class Host:
    """Serves a card, and at any other path the key that signed it."""

    def __init__(self):
        self.card, self.asked = None, []

    async def answer(self, request):
        self.asked.append(request.path)
        return web.json_response(self.card if request.path == WELL_KNOWN else {"keys": [jwk("ES256")]})


@pytest.fixture
async def host():
    host, app = Host(), web.Application()
    app.router.add_route("*", "/{path:.*}", host.answer)
    async with serve(app) as host.url:
        yield host


async def fetch_with_httpx(url, keys):
    async with httpx.AsyncClient(transport=ReceiptsTransport(verify_cards=keys)) as client:
        return (await client.get(url + WELL_KNOWN)).json()


async def fetch_with_aiohttp(url, keys):
    async with aiohttp.ClientSession(middlewares=[receipts_client_middleware(verify_cards=keys)]) as session:
        return await (await session.get(url + WELL_KNOWN)).json()


@pytest.mark.parametrize("fetch", [fetch_with_httpx, fetch_with_aiohttp])
async def test_a_client_uses_its_own_set_and_never_the_keys_that_a_card_offers(host, fetch):
    host.card = by_python(jku=f"{host.url}/jwks.json", x5u=f"{host.url}/chain.pem", jwk=jwk("ES256"))
    assert await fetch(host.url, {"keys": [jwk("ES256")]}) == host.card
    for keys in (jwk("ES256", ec.generate_private_key(ec.SECP256R1())), jwk("RS256", kid="other"), True):
        with pytest.raises(ReceiptRefused):
            await fetch(host.url, keys)
    assert set(host.asked) == {WELL_KNOWN}


@pytest.mark.parametrize("alg", ["Ed25519", "ML-DSA-65"])
async def test_our_own_cards_pass_by_the_jwk_in_our_document(alg, tmp_path):
    identity = Identity.create(tmp_path, DID, alg=alg)
    async with serve_behind("aiohttp", Interceptor(identity), ScriptedAgent()) as url:
        card = await fetch_with_httpx(url, identity.document["verificationMethod"][0]["publicKeyJwk"])
    assert card["signatures"]


async def test_call_sends_nothing_unless_the_card_passes(host, identity, tmp_path):
    (keys := tmp_path / "keys.json").write_text("\ufeff" + json.dumps({"keys": [jwk("RS256")]}, indent=1) + "\r\n")
    flags = ["--card-keys", keys, "--issuer", DID, "--did-documents", tmp_path / "identity", "--json"]

    def card_for(url):
        interface = {"url": f"{url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return by_python("RS256", CARD | {"supportedInterfaces": [interface]})

    async def call(card):
        host.card = card
        return await asyncio.to_thread(run, "call", host.url, "Pay 100", *flags)

    card = card_for(host.url)
    for edit, code, cause in [
        ({"name": "Other"}, 1, "BAD_SIGNATURE"),
        ({"signatures": []}, 1, "no signature by a trusted card key"),
        ({"url": f"{host.url}/other"}, 4, "UNSIGNED_MEMBERS"),
    ]:
        done = await call(card | edit)
        assert (done.code, done.lines[0]["accepted"]) == (code, False)
        assert "nothing was sent" in done.err and cause in done.err
    assert set(host.asked) == {WELL_KNOWN}
    async with serve_behind("aiohttp", Interceptor(identity), ScriptedAgent()) as url:
        assert (await call(card_for(url))).code == 0
