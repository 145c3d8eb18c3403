"""Steps 4 to 6, and the policy: whose key it is, and whether that is enough."""

from . import kit
from .kit import ABSENT, DID, GOOD, KID, NOT_LISTED, OTHER_DID, REVOKED, UNRESOLVED, case, documents, method, receipt

KEY = kit.ISSUER.public
JWK = {"kty": "OKP", "crv": "Ed25519", "x": kit.b64url(KEY)}
OTHER_HEX = kit.STRANGER.public.hex()
K2 = f"{DID}#k2"


def resolution():
    forged = receipt(kit.STRANGER)
    yield case("unresolvable", "A genuine receipt, but no document.", UNRESOLVED, None, {})
    yield case("forged", "A stranger's key signs under the issuer's kid.", NOT_LISTED, forged)
    yield case("forged-and-unresolvable", "That forgery, with no document.", UNRESOLVED, forged, {})
    unknown = receipt(issuer="did:example:1", kid="did:example:1#k1")
    yield case("unknown-did-method", "No resolver knows the DID's method.", UNRESOLVED, unknown)
    for name, what, answer in [
        ("document-of-another-did", "The document has another id.", documents(method(), id=OTHER_DID)),
        ("document-without-id", "The document has no id.", documents(method(), id=ABSENT)),
        ("document-not-an-object", "The document is a list.", {DID: []}),
        ("resolution-result", "The document is wrapped.", {DID: {"didDocument": documents(method())[DID]}}),
    ]:
        yield case(name, what, UNRESOLVED, None, answer)


def encodings():
    for name, what, outcome, members in [
        ("hex-upper", "publicKeyHex in upper case.", GOOD, {"publicKeyHex": KEY.hex().upper()}),
        ("jwk", "An OKP JWK.", GOOD, {"publicKeyJwk": JWK}),
        ("multibase-raw", "The bare key in base58btc.", GOOD, {"publicKeyMultibase": kit.base58(KEY)}),
        ("multikey", "A z6Mk key.", GOOD, {"publicKeyMultibase": kit.base58(b"\xed\x01" + KEY), "type": "Multikey"}),
        ("multibase-base64url", "The bare key under u.", GOOD, {"publicKeyMultibase": "u" + kit.b64url(KEY)}),
        ("multibase-hex", "The prefixed key under f.", GOOD, {"publicKeyMultibase": "fed01" + KEY.hex()}),
        ("base58", "publicKeyBase58.", GOOD, {"publicKeyBase58": kit.base58(KEY)[1:]}),
        ("two-encodings", "One key, written twice.", GOOD, {"publicKeyJwk": JWK, "publicKeyHex": KEY.hex()}),
        ("two-keys", "One method, two keys.", NOT_LISTED, {"publicKeyJwk": JWK, "publicKeyHex": OTHER_HEX}),
        ("key-substring", "The listed key contains ours.", NOT_LISTED, {"publicKeyHex": f"00{KEY.hex()}00"}),
        ("x25519-type", "The type is key agreement.", NOT_LISTED, {"type": "X25519KeyAgreementKey2019"}),
        ("x25519-multicodec", "The X25519 prefix.", NOT_LISTED, {"publicKeyMultibase": kit.base58(b"\xec\x01" + KEY)}),
        ("x25519-jwk", "The JWK's curve is X25519.", NOT_LISTED, {"publicKeyJwk": JWK | {"crv": "X25519"}}),
        ("foreign-type", "The type is another algorithm.", NOT_LISTED, {"type": "SchnorrSecp256k1VerificationKey2019"}),
        ("jwk-for-encryption", "The JWK's use is enc.", NOT_LISTED, {"publicKeyJwk": JWK | {"use": "enc"}}),
        ("jwk-with-private-key", "The JWK has d.", NOT_LISTED, {"publicKeyJwk": JWK | {"d": "A" * 43}}),
        ("jwk-key-ops", "key_ops holds verify.", GOOD, {"publicKeyJwk": JWK | {"key_ops": [[], "verify"]}}),
        (
            "jwk-key-ops-object",
            "key_ops is no array.",
            NOT_LISTED,
            {"publicKeyJwk": JWK | {"key_ops": {"sign": False}}},
        ),
    ]:
        yield case(name, what, outcome, None, documents(method(**members)))
    for name, operations in [("null", None), ("number", 1), ("nested", [["sign"]])]:
        old = method(id="#old", revoked=True, publicKeyJwk=JWK | {"key_ops": operations})
        what = "A JWK that cannot sign still revokes its key under another id."
        yield case(f"revoked-jwk-key-ops-{name}", what, kit.REVOKED, None, documents(method(), old))


def placement():
    unreadable = [None, method(id=K2, publicKeyMultibase="z0"), method(id=7, publicKeyJwk=[])]
    swapped = documents(method(publicKeyHex=OTHER_HEX), method(id=K2))
    both = documents(method(), keyAgreement=[KID], assertionMethod=[KID])
    for name, what, outcome, listed in [
        ("relative-id", "The id is a bare fragment.", GOOD, documents(method(id="#k1"))),
        ("embedded-method", "The key is only in assertionMethod.", GOOD, documents(assertionMethod=[method()])),
        ("legacy-list", "The key is in a publicKey list.", GOOD, documents(publicKey=[method()])),
        ("unreadable-neighbours", "Other entries cannot be read.", GOOD, documents(*unreadable, method())),
        ("no-methods", "The document has no keys.", NOT_LISTED, documents()),
        ("kid-names-another-method", "The key is listed, under another id.", NOT_LISTED, swapped),
        ("id-of-another-did", "The id is another DID's.", NOT_LISTED, documents(method(id=f"{OTHER_DID}#k1"))),
        ("agreement-embedded", "The key is only in keyAgreement.", NOT_LISTED, documents(keyAgreement=[method()])),
        ("agreement-referenced", "Only keyAgreement names it.", NOT_LISTED, documents(method(), keyAgreement=["#k1"])),
        ("agreement-and-assertion", "assertionMethod names it too.", GOOD, both),
    ]:
        yield case(name, what, outcome, None, listed)


def revocation():
    for name, what, outcome, value in [
        ("true", "true", REVOKED, True),
        ("false", "false", GOOD, False),
        ("null", "null", GOOD, None),
        ("past", "a past time after issued_at; a thief can backdate", REVOKED, "2026-01-02T00:00:00Z"),
        ("future", "a future time", GOOD, "2999-01-01T00:00:00Z"),
        ("future-date", "a future date", GOOD, "2999-01-01"),
        ("no-such-date", "a date that does not exist", REVOKED, "2999-13-01"),
        ("zero", "0", REVOKED, 0),
        ("word", "the string false", REVOKED, "false"),
    ]:
        yield case(f"revoked-{name}", f"revoked is {what}.", outcome, None, documents(method(revoked=value)))
    for name, what, outcome, second in [
        ("in-second-entry", "The id is listed live, then revoked.", REVOKED, method(revoked=True)),
        ("by-id-alone", "An entry with no key revokes the id.", REVOKED, {"id": "#k1", "revoked": True}),
        ("under-another-id", "The same key is revoked as k2.", REVOKED, method(id=K2, publicKeyJwk=JWK, revoked=True)),
        ("neighbour", "Only another key is revoked.", GOOD, method(id=K2, publicKeyHex=OTHER_HEX, revoked=True)),
    ]:
        yield case(f"revoked-{name}", what, outcome, None, documents(method(), second))


def expiry():
    def expiring(name, what, expired, *methods):
        return case(f"expires-{name}", what, GOOD, None, documents(*methods), refusals=["KEY_EXPIRED"] * expired)

    past, future = "2026-01-02T00:00:00Z", "2999-01-01T00:00:00Z"
    for name, what, expired, value in [
        ("past", "a past time after issued_at, which excuses nothing", True, past),
        ("before-issue", "a time before issued_at", True, "2025-01-01T00:00:00+02:00"),
        ("future", "a future time", False, future),
        ("future-date", "a future date", False, "2999-01-01"),
        ("null", "null", False, None),
        ("false", "false", False, False),
        ("true", "true", True, True),
        ("no-such-date", "a date that does not exist", True, "2999-02-30"),
        ("zero", "0", True, 0),
        ("number", "a future time in seconds", True, 32472144000),
        ("empty", "the empty string", True, ""),
        ("list", "a list that holds a future time", True, [future]),
    ]:
        yield expiring(name, f"expires is {what}.", expired, method(expires=value))
    for name, what, expired, second in [
        ("in-second-entry", "The id is listed live, then expired.", True, method(expires=past)),
        ("by-id-alone", "An entry with no key ends the id.", True, {"id": "#k1", "expires": past}),
        ("under-another-id", "The same key has expired as k2.", True, method(id=K2, publicKeyJwk=JWK, expires=past)),
        ("in-skipped-method", "An entry that cannot sign ends it.", True, method(id=K2, type="X25519", expires=past)),
        ("neighbour", "Only another key has expired.", False, method(id=K2, publicKeyHex=OTHER_HEX, expires=past)),
    ]:
        yield expiring(name, what, expired, method(expires=future), second)
    yield expiring("in-first-entry", "The id is listed expired, then live.", True, method(expires=past), method())
    both = documents(method(expires=past, revoked=True))
    yield case("expires-and-revoked", "Revocation decides the result.", REVOKED, None, both)


def policy():
    posing = receipt(issuer=OTHER_DID)
    yield case("issuer-is-someone-else", "issuer is not the DID in kid.", GOOD, posing, refusals=["ISSUER_MISMATCH"])
    met = {"trusted_issuers": [DID], "algorithms": ["Ed25519"], "require_assertion_method": True}
    yield case("policy-met", "Every demand is met.", GOOD, None, documents(method(), assertionMethod=[KID]), policy=met)
    for name, what, code, demand in [
        ("issuers", "Only another issuer is trusted.", "UNTRUSTED_ISSUER", {"trusted_issuers": [OTHER_DID]}),
        ("algorithms", "Only ML-DSA-65 is allowed.", "ALGORITHM_NOT_ALLOWED", {"algorithms": ["ML-DSA-65"]}),
        ("age", "It is over a minute old.", "NOT_FRESH", {"max_age": 60}),
        ("assertion", "The key is no assertionMethod.", "NOT_ASSERTION_METHOD", {"require_assertion_method": True}),
    ]:
        yield case(f"policy-{name}", what, GOOD, refusals=[code], policy=demand)


def cases():
    return [*resolution(), *encodings(), *placement(), *revocation(), *expiry(), *policy()]
