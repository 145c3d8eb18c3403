"""Cases for Seals. Canonical bytes come from the standard's json.dumps line, or are written out here."""

import json
from hashlib import sha256

from a2a_receipts.vectors import kit
from a2a_receipts.vectors.kit import ABSENT, DID, ISSUER, OTHER_DID, STRANGER, b64, b64url, edited

FILE = kit.FILE.with_name("seals.json")
HEADER = {
    "schema": "a2a-receipts.seal-vectors",
    "version": 1,
    "about": "Model-labelled vectors of a2a-receipts, not the standard's own. See vectors/generate.py.",
    "license": "Apache-2.0",
    "what_pass_means": "The result equals the one stated here. That is no certification and no conformance level.",
    "test_keys": {"seed": f"sha256('{kit.SEED_PREFIX}' + label)", "labels": ["issuer", "stranger"]},
}

GOOD = "VALID", "KEY_TRUSTED"
MALFORMED = "INVALID", "MALFORMED"
UNSIGNED = "INVALID", "UNSIGNED"
BAD_SIGNATURE = "INVALID", "BAD_SIGNATURE"
SWAPPED = "INVALID", "ACTION_MISMATCH"
UNTRUSTED = "INVALID", "UNTRUSTED_KEY"
REVOKED = "INVALID", "KEY_REVOKED"
UNRESOLVED = "UNVERIFIABLE_KEY", "KEY_UNRESOLVABLE"

OVERSIGHT = {"review_ms": 41000, "saw_whole_action": True}
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493


def dumps(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=True)


def action(payload):
    return f'{{"payload":{payload},"type":"payment.send"}}'


ACTION = action('{"amount":100,"to":"acct-1"}')


def core(canonical_action=ACTION, **members):
    usual = {
        "seal_version": 1,
        "seal_id": "seal-1",
        "issuer": DID,
        "audience": "gate.example",
        "tenant": "tenant-1",
        "action_type": "payment.send",
        "content_hash": "sha256:" + sha256(canonical_action.encode()).hexdigest(),
        "decision": "approved",
        "approver": "ref-1",
        "approver_kind": "person",
        "authority": 3,
        "issued_at": "2026-01-01T00:00:00Z",
        "expires_at": "2999-01-01T00:00:00Z",
        "oversight": {},
    }
    return edited(usual, **members)


def seal(canonical_action=ACTION, key=ISSUER, spell=b64url, **members):
    signed = core(canonical_action, **members)
    return signed | {"public_key": spell(key.public), "signature_ed25519": spell(key.sign(dumps(signed).encode()))}


def signed_text(signed, shown=None):
    """A Seal whose signature covers the text `signed`, and whose members are written as in `shown`."""
    outside = {"public_key": b64url(ISSUER.public), "signature_ed25519": b64url(ISSUER.sign(signed.encode()))}
    return (shown or signed)[:-1] + "," + dumps(outside)[1:]


def case(name, what, outcome, subject=None, action_text=ACTION, *, refusals=(), **trust):
    return {
        "id": name,
        "what": what,
        "seal_text": subject if isinstance(subject, str) else dumps(seal() if subject is None else subject),
        "action_text": action_text,
        **(trust or {"trusted_keys": [b64url(ISSUER.public)]}),
        "expected": outcome[0],
        "reason_code": outcome[1],
        "accepted": outcome == GOOD and not refusals,
        "refusals": sorted(refusals),
    }


def written(name, what, outcome, hashed, shown):
    """The issuer hashed the payload as `hashed`, and the verifier is shown it as `shown`."""
    return case(name, what, outcome, seal(action(hashed)), action(shown))


def _the_standards():
    overseen = seal(oversight=OVERSIGHT)
    hurried = overseen | {"oversight": OVERSIGHT | {"review_ms": 200}}
    flipped = seal(decision="refused") | {"decision": "approved"}
    misnamed = seal(key=STRANGER) | {"public_key": b64url(ISSUER.public)}
    yield case("valid_ascii", "An approval of an ASCII action.", GOOD)
    yield written("valid_non_ascii", "An accent and an emoji.", GOOD, r'"caf\u00e9 \ud83d\ude00"', '"café 😀"')
    yield written("valid_integral_float", "100.0 stays 100.0.", GOOD, '{"amount":100.0}', '{"amount": 100.0}')
    yield case("valid_with_oversight", "Oversight evidence is signed.", GOOD, overseen)
    yield case("valid_refusal", "Genuine, but no approval.", GOOD, seal(decision="refused"), refusals=["NOT_APPROVED"])
    yield case("tampered_decision", "A refusal turned into an approval.", BAD_SIGNATURE, flipped)
    yield case("tampered_approver", "Another approver put in.", BAD_SIGNATURE, seal() | {"approver": "ref-2"})
    yield case("tampered_oversight", "The review's time shortened.", BAD_SIGNATURE, hurried)
    yield case("swapped_action", "Shown with another action.", SWAPPED, None, ACTION.replace("100", "900"))
    yield case("unsigned", "The signature left out.", UNSIGNED, edited(seal(), signature_ed25519=ABSENT))
    yield case("wrong_key", "Signed by another key than it carries.", BAD_SIGNATURE, misnamed)


def _canonical_form():
    numbers = "[12.50,1e2,1E+2,-0,-0.0,0.10000000000000000001,9007199254740993]"
    yield written("numbers_as_written", "No number is respelled.", GOOD, numbers, numbers.replace(",", " , "))
    for name, hashed, shown in [
        ("fraction_dropped", "100.0", "100"),
        ("zero_added", "12.5", "12.50"),
        ("exponent", "100", "1e2"),
        ("exponent_case", "1e2", "1E2"),
        ("same_double", "9007199254740992", "9007199254740993"),
    ]:
        yield written(f"number_{name}", "Another spelling is another action.", SWAPPED, hashed, shown)
    priced = dumps(core(oversight={"seconds": 12.5})).replace("12.5", "12.50")
    respelled = signed_text(priced, priced.replace("12.50", "12.5"))
    yield case("number_in_seal", "The Seal's own numbers stay as written.", GOOD, signed_text(priced))
    yield case("number_in_seal_respelled", "12.50 became 12.5 after signing.", BAD_SIGNATURE, respelled)
    for name, what, hashed, shown in [
        ("short", "The seven short escapes.", r'"\"\\\b\f\n\r\t"', r'"\u0022\u005c\u0008\u000c\u000a\u000d\u0009"'),
        ("controls", "Other controls, in lower case.", r'"\u0000\u000b\u001f"', r'"\u0000\u000B\u001F"'),
        ("delete", "U+007F is escaped, and U+007E is not.", r'"~\u007f"', '"\\u007e\x7f"'),
        ("needless", "Printable ASCII stands as itself.", '"/A<&"', r'"\/\u0041\u003c\u0026"'),
        ("separators", "U+2028 and U+FEFF.", r'"\u2028\ufeff"', '"\u2028\ufeff"'),
        ("astral", "The last code point is a pair.", r'"\udbff\udfff"', '"\U0010ffff"'),
        ("lone_surrogate", "A lone surrogate is kept.", r'"\ud800"', r'"\uD800"'),
    ]:
        yield written(f"escapes_{name}", what, GOOD, hashed, shown)
    yield written("escapes_left_out", "Hashed as RFC 8785 would.", SWAPPED, '"é"', '"é"')
    yield written("escapes_upper_case", "Hashed with upper-case hex.", SWAPPED, r'"\u00E9"', r'"\u00E9"')
    yield written("not_normalised", "A combining accent is other text.", SWAPPED, r'"\u00e9"', r'"e\u0301"')
    by_point, by_unit = r'{"\uffff":1,"\ud800\udc00":2}', r'{"\ud800\udc00":2,"\uffff":1}'
    yield written("order_code_points", "U+FFFF comes before U+10000.", GOOD, by_point, by_unit)
    yield written("order_utf16", "Hashed in UTF-16 order.", SWAPPED, by_unit, by_unit)
    for name, what, hashed, shown in [
        ("before_escaping", "Names are sorted, then escaped.", r'{"z":1,"\u00e9":2}', '{"é":2,"z":1}'),
        ("digits", "Names are never numbers.", '{"":0,"10":1,"9":2,"B":3,"a":4}', '{"9":2,"a":4,"10":1,"B":3,"":0}'),
        ("nested", "Objects are sorted at every level.", '[2,{"a":null,"b":true},1]', '[2,{"b":true,"a":null},1]'),
        ("proto", "__proto__ is a name like any other.", '{"__proto__":{},"a":1}', '{"a":1,"__proto__":{}}'),
    ]:
        yield written(f"order_{name}", what, GOOD, hashed, shown)
    yield written("order_of_arrays", "An array's order counts.", SWAPPED, "[1,2]", "[2,1]")
    saved = "\ufeff" + json.dumps(seal(), indent=2).replace("\n", "\r\n")
    yield case("saved_by_an_editor", "A BOM, indentation, CRLF and unsorted names.", GOOD, saved)


def _shape():
    good = seal()
    raw = ISSUER.sign(dumps(core()).encode())
    unreduced = raw[:32] + (int.from_bytes(raw[32:], "little") + GROUP_ORDER).to_bytes(32, "little")
    neutral = b"\1" + bytes(31)
    weak = good | {"public_key": b64url(neutral), "signature_ed25519": b64url(neutral + bytes(32))}
    for name, spell in [("base64", b64), ("hex", bytes.hex), ("upper_hex", lambda raw: raw.hex().upper())]:
        yield case(f"spelled_{name}", "Key and signature in another encoding.", GOOD, seal(spell=spell))
    for name, what, outcome, subject in [
        ("member_unknown", "Unknown members are signed.", GOOD, seal(note="x")),
        ("member_added", "A member added after signing.", BAD_SIGNATURE, good | {"note": "x"}),
        ("member_removed", "The expiry removed after signing.", BAD_SIGNATURE, edited(good, expires_at=ABSENT)),
        ("member_twice", "A name twice.", MALFORMED, '{"decision":"refused",' + dumps(good)[1:]),
        ("not_an_object", "An array.", MALFORMED, dumps([good])),
        ("not_json", "Cut short.", MALFORMED, dumps(good)[:-1]),
        ("signature_null", "A null signature.", UNSIGNED, good | {"signature_ed25519": None}),
        ("signature_empty", "An empty signature.", UNSIGNED, good | {"signature_ed25519": ""}),
        ("signature_short", "63 bytes.", MALFORMED, good | {"signature_ed25519": b64url(raw[:63])}),
        ("signature_overpadded", "Three padding marks.", MALFORMED, good | {"signature_ed25519": b64(raw) + "="}),
        ("signature_unreduced", "S plus the order.", BAD_SIGNATURE, good | {"signature_ed25519": b64url(unreduced)}),
        ("key_missing", "No public_key.", MALFORMED, edited(good, public_key=ABSENT)),
        ("hash_missing", "No content_hash.", MALFORMED, seal(content_hash=ABSENT)),
        ("hash_bare", "No sha256: prefix.", SWAPPED, seal(content_hash=good["content_hash"][7:])),
    ]:
        yield case(name, what, outcome, subject)
    yield case("key_small_order", "A key that fits any message.", BAD_SIGNATURE, weak, trusted_keys=[b64url(neutral)])
    yield written("action_member_twice", "A name twice in the action.", MALFORMED, '{"a":2}', '{"a":1,"a":2}')
    yield written("action_nan", "NaN is not JSON.", MALFORMED, "NaN", "NaN")
    body = kit.receipt()
    envelope = body.pop("signature")
    dressed = body | {"public_key": envelope["signer_public_key"], "signature_ed25519": envelope["sig"]}
    yield case("receipt_as_seal", "A receipt's signature holds, but it binds no action.", MALFORMED, dressed)


def _trust():
    by_did = {"trusted_issuers": [DID], "did_documents": kit.documents(kit.method())}
    revoked = by_did | {"did_documents": kit.documents(kit.method(revoked=True))}
    both = [STRANGER.public.hex(), b64(ISSUER.public)]
    strangers, borrowed = seal(key=STRANGER), seal(issuer=OTHER_DID)
    bare = signed_text(dumps({"content_hash": core()["content_hash"], "verdict": "yes"}))
    yield case("key_untrusted", "Well signed by a stranger.", UNTRUSTED, strangers)
    yield case("key_among_several", "Keys compare as bytes.", GOOD, trusted_keys=both)
    yield case("nothing_named", "No key or issuer is named.", UNRESOLVED, trusted_keys=[])
    yield case("nothing_named_swapped", "The action is checked before the key.", SWAPPED, None, "{}", trusted_keys=[])
    yield case("issuer_named", "The named DID publishes the key.", GOOD, **by_did)
    yield case("issuer_lacks_key", "The named DID does not publish the key.", UNTRUSTED, strangers, **by_did)
    yield case("issuer_revoked_key", "The named DID has revoked the key.", REVOKED, **revoked)
    yield case("issuer_unresolvable", "The named DID has no document.", UNRESOLVED, trusted_issuers=[DID])
    yield case("issuer_borrowed", "It names another issuer.", GOOD, borrowed, refusals=["ISSUER_MISMATCH"], **by_did)
    yield case("other_names", "Only the standard's three members.", GOOD, bare, refusals=["NOT_APPROVED"])
    yield case("other_names_by_did", "The same, by DID.", GOOD, bare, refusals=["NOT_APPROVED"], **by_did)
    yield case("expired", "Past its expiry.", GOOD, seal(expires_at="2026-01-01T00:15:00Z"), refusals=["EXPIRED"])
    yield case("expiry_unreadable", "A date alone.", GOOD, seal(expires_at="2999-01-01"), refusals=["EXPIRED"])
    yield case("expiry_absent", "Only a gate demands an expiry.", GOOD, seal(expires_at=ABSENT))


def _key_expiry():
    def named(ours, theirs=None):
        documents = kit.documents(kit.method(**ours))
        if theirs is not None:
            documents[OTHER_DID] = {"id": OTHER_DID, "verificationMethod": [kit.method(id="#k1", **theirs)]}
        return {"trusted_issuers": list(documents), "did_documents": documents}

    past, refused = {"expires": "2026-01-02T00:00:00Z"}, {"refusals": ["KEY_EXPIRED"]}
    pinned = named(past) | {"trusted_keys": [b64url(ISSUER.public)]}
    yield case("key_expired", "The key expired after issued_at.", GOOD, **refused, **named(past))
    yield case("key_expiry_unreadable", "The key's expires is no time.", GOOD, **refused, **named({"expires": "soon"}))
    yield case("key_expired_elsewhere", "Another named DID lists it as expired.", GOOD, **refused, **named({}, past))
    yield case("key_expired_and_revoked", "Another named DID revokes it.", REVOKED, **named(past, {"revoked": True}))
    yield case("key_expired_but_named", "For a named key, no document is read.", GOOD, **pinned)
    yield case("key_expires_later", "The key's expiry is still ahead.", GOOD, **named({"expires": "2999-01-01"}))


def cases():
    return [*_the_standards(), *_canonical_form(), *_shape(), *_trust(), *_key_expiry()]
