"""Seeded changes to JSON, as text and as structure."""

import copy
import json

TOKENS = [
    *(bytes([byte]) for byte in b'"\\{}[],:.-+eE019afAZ=_/#% \n\t\r\x00\x7f\x80\xff'),
    *(b"\\u0041", b"\\ud800", b"\\udc00", b"\\/", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\xc2\xa0", b"\xe2\x80\xa8"),
    *(b"null", b"NaN", b".0", b"e999", b"9007199254740993", b'"x":1,', b'"issuer":"x",', b'"__proto__":{},'),
]
VALUES = [
    *(None, True, False, 0, -0.0, 1, 3, 3.0, 5, 7, 0.1, 1e-7, 1e-6, 1e21, 1e20, 5e-324, 123456.789, 2**53, 2**60),
    *("", " ", "x", "\u007f", "\u2028", "é", "\U0001f600", "\uffff", "\n", "#k1", "#k2", "sig", "enc", "approved"),
    *("task", "text", "data", "file", "message", "status-update", "completed", "working", "TASK_STATE_CANCELLED"),
    *("QQ", "QQ=", "QR==", "QQ===", "-_8", "+_8=", "Q", "QQ ==", "Ed25519", "X25519KeyAgreementKey2020", "P-256"),
    *("2999-01-01", "2999-02-30", "2001-01-01", "2999-01-01T00:00:00", "2999-01-01t00:00:00z", "0000-01-01T00:00:00Z"),
    *("2999-01-01T00:00:00Z", "2999-01-01T00:00:60Z", "2999-01-01T00:00:00.123456789+23:59", "2999-01-01T00:00:00Z\n"),
    *("2999-01-01T00:00:00+24:00", "2999-01-01T00:00:00+00:60", "did:web:agent.example", "did:web:agent.example#k1"),
    *([], {}, [[]], [{}], ["#k1"], ["sign"], ["encrypt"], {"value": 1}, {"data": {}}, {"text": "x"}, [{"text": "x"}]),
    *({"data_part_compat": True}, {"data_part_compat": 1}, {"\U00010000": 1, "\uffff": 2, "10": 3, "9": 4}),
]
# Only a task's content may hold the integers among these.
IN_TASKS = [
    *(2**53 + 1, -(2**53) - 1, 2**64 + 1, 10**30, [2**53, 1e300, 2**53 + 3], {"data": {"b": 2**53 + 1, "a": 2**60}}),
    *("user", "agent", "ROLE_USER", "ROLE_AGENT", "artifact-update", "input-required", "TASK_STATE_AUTH_REQUIRED"),
    *(
        "Completed",
        "CANCELLED",
        "task_state_failed",
        "TASK_STATE_UNSPECIFIED",
        "TASK_STATE_COMPLETED",
        6,
        "wor\u212aing",
    ),
    *({"messageId": "m", "role": role, "parts": [{"text": "x"}]} for role in ("user", "ROLE_USER", "ROLE_AGENT", 1)),
    *({"content": [{"text": "x"}]}, {"raw": "-_8"}, {"file": {"uri": "x"}}, {"file": {"fileWithBytes": "QQ"}}),
]
_NAMES = """__proto__ constructor length value x Issuer \u017fchema \u0131ssuer \u212aid i\u1e9euer issuer signature
    claims revoked type id use key_ops d keyAgreement assertionMethod authentication publicKey publicKeyHex publicKeyJwk
    kind text Text data file raw url bytes uri fileWithUri file_with_bytes media_type mediaType mime_type filename name
    metadata context_id artifact_id parts content update message msg task status artifacts artifact messageId history
    error result jsonrpc Result tasks status_update Method decision expires_at public_key role Role
    description Description History taskId task_id message_id append"""
NAMES = _NAMES.split()


def of_text(random, text):
    at = random.randrange(len(text) + 1)
    if random.random() < 0.5:  # most places are inside strings, so aim at the seams too
        at = random.choice([index for index, byte in enumerate(text) if byte in b'{}[],:"'] or [0]) + random.randrange(
            2
        )
    middle = random.choice([random.choice(TOKENS), random.choice(TOKENS), b"", text[at : at + 1].swapcase()])
    return text[:at] + middle + text[at + random.randrange(2) :]


def _places(value, skip):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        if key not in skip:
            yield from _places(value[key], skip)


def of_structure(random, value, skip=(), values=VALUES):
    """One change somewhere in a copy, but not inside the members named in `skip`."""
    value = json.loads(json.dumps(value))
    if not (places := list(_places(value, skip))):
        return value
    holder, key = random.choice(places)
    donor, donated = random.choice(places)
    other = copy.deepcopy(random.choice([random.choice(values)] * 3 + [donor[donated]]))
    way = random.randrange(8)
    if way == 0:
        del holder[key]
    elif way == 1:
        holder[key] = other
    elif way < 4 and isinstance(holder[key], str):
        holder[key] = of_text(random, holder[key].encode("utf-8", "replace")).decode("utf-8", "replace")
    elif isinstance(holder, list):
        holder.insert(random.randrange(len(holder) + 1), random.choice([other, holder[key]]))
    elif way == 4:
        holder[random.choice([key.upper(), key.title(), random.choice(NAMES)])] = holder.pop(key)
    else:
        holder[random.choice(NAMES)] = other
    return value
