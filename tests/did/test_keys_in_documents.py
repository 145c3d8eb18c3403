import json
import time
from collections import OrderedDict

import pytest
from a2a_receipts.vectors.kit import DID, KID, b64url, base58, documents, method
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.errors import Unresolvable
from a2a_receipts.did.document import read_keys
from a2a_receipts.format.profile import load_profiles

PROFILES = load_profiles()


def jwk_x(entry, key):
    return entry["publicKeyJwk"]["x"] == b64url(key)


def multikey(entry, key):
    return entry["publicKeyMultibase"] == base58(b"\xed\x01" + key)


def legacy(entry, key):
    return "z" + entry["publicKeyBase58"] == base58(key)


# The list whose every entry is usable, how its keys are written, whether they assert, and how many others are skipped.
REAL = {
    "csoai": ("verificationMethod", jwk_x, True, 0),
    "multikey": ("verificationMethod", multikey, True, 0),
    "digitalbazaar": ("verificationMethod", multikey, False, 1),
    "dif-legacy": ("publicKey", legacy, True, 1),
    **dict.fromkeys(["atproto", "entra", "gaiax-style", "veramo"], (None, None, None, 1)),
}


def real(name):
    return json.loads(shared(f"data/did-documents/{name}.json").read_bytes())


def keys_of(*methods, **members):
    return read_keys(documents(*methods, **members)[DID], DID, PROFILES).keys


def test_every_real_document_is_covered():
    assert {path.stem for path in shared("data/did-documents").iterdir()} == {*REAL, "resolution-envelope", "index"}


@pytest.mark.parametrize("name", REAL)
def test_a_real_document_yields_exactly_its_usable_keys(name):
    document, (usable, holds, asserts, skipped) = real(name), REAL[name]
    found = read_keys(document, document["id"], PROFILES)
    for entry, key in zip(document.get(usable, []), found.keys, strict=True):
        assert (key.id, key.alg, key.asserts, key.revoked) == (entry["id"], "Ed25519", asserts, False)
        assert holds(entry, key.public_key)
    assert len(found.skipped) == skipped


def test_a_resolution_result_is_no_document():
    envelope = real("resolution-envelope")
    did = envelope["didDocument"]["id"]
    with pytest.raises(Unresolvable, match="resolution result"):
        read_keys(envelope, did, PROFILES)
    assert read_keys(envelope["didDocument"], did, PROFILES).keys == []


def test_a_revocation_reaches_a_key_through_an_entry_that_cannot_sign():
    (key,) = keys_of(method(), method(id="#k2", type="X25519KeyAgreementKey2019"), {"id": "#k2", "revoked": True})
    assert key.revoked


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("value", [True, 0, float("nan"), (), "29990101", "2999-W01-1"])
def test_a_change_to_a_document_in_place_is_seen_at_once(kind, value):
    entry = kind(method(revoked=False))
    assert not keys_of(entry)[0].revoked
    entry["revoked"] = value
    assert keys_of(entry)[0].revoked


def test_a_future_revocation_takes_effect_in_a_document_read_earlier(monkeypatch):
    now = time.time()
    entry = method(revoked=timestamp(now + 60))
    assert not keys_of(entry)[0].revoked
    monkeypatch.setattr(time, "time", lambda: now + 61)
    assert keys_of(entry)[0].revoked


def test_only_the_algorithms_asked_for_are_read():
    assert keys_of(method())
    assert read_keys(documents(method())[DID], DID, load_profiles(["ML-DSA-65"])).keys == []


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("zufFmM0=1a\0\u00e9", max_size=6) | st.just("z" * 5000),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kty", "x", "id"]), inner),
    max_leaves=4,
)
JWKS = st.fixed_dictionaries({"kty": st.just("OKP"), "crv": st.just("Ed25519")}, optional={"x": JUNK, "key_ops": JUNK})
MEMBERS = ["id", "type", "revoked", "publicKeyHex", "publicKeyMultibase", "publicKeyBase58", "publicKeyJwk"]


@given(st.dictionaries(st.sampled_from(MEMBERS), JUNK | JWKS), JUNK)
def test_junk_never_spoils_its_neighbour(entry, junk):
    assert [(key.id, key.revoked) for key in keys_of(entry, junk, method(), keyAgreement=junk)] == [(KID, False)]
