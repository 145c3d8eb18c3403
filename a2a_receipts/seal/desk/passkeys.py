"""WebAuthn ceremonies, always with user verification.

A challenge is its expiry, a mark of this process, a nonce, and a MAC over these and over what it is for. So asking for
one stores nothing, it answers for that purpose alone, and it dies with the process. Those that were answered are
remembered until expiry.

The backup flags decide nothing: a passkey may be synced at any time after it was enrolled.
"""

import hmac
import json
import secrets
import time
from typing import Any
from urllib.parse import urlsplit

import webauthn
from webauthn import helpers
from webauthn.helpers import structs

from .accounts import Passkey
from .config import DeskLimits
from .notices import PASSKEY_REFUSED, Alert, Denied
from .store import Database, Row

# What a challenge is for, such as ("decide", approver, action id, content hash, decision).
Purpose = tuple[str, ...]

_EXPIRY_BYTES, _MARK_BYTES, _NONCE_BYTES, _MAC_BYTES = 8, 8, 16, 32
_HEAD_BYTES = _EXPIRY_BYTES + _MARK_BYTES + _NONCE_BYTES
_WRONG_ANSWER = "The answer was replayed, for something else, badly signed, or without user verification."
_VERIFY_USER = structs.UserVerificationRequirement.REQUIRED


class Passkeys:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._rp_id = urlsplit(origin).hostname or ""
        self._key = secrets.token_bytes(32)
        self._mark = secrets.token_bytes(_MARK_BYTES)
        self._answered: dict[bytes, int] = {}

    def creation_options(self, person: Row, colleagues: list[bytes]) -> dict[str, Any]:
        """An authenticator that holds a colleague's passkey declines, since it would be both people of a pair."""
        options = webauthn.generate_registration_options(
            rp_id=self._rp_id,
            rp_name="Approval desk",
            user_id=person["reference"].encode(),
            user_name=f"{person['tenant']} {person['reference']}",
            user_display_name=person["label"],
            challenge=self._challenge(("enrol", person["reference"])),
            timeout=DeskLimits.challenge_seconds * 1000,
            exclude_credentials=[structs.PublicKeyCredentialDescriptor(id=each) for each in colleagues],
            authenticator_selection=structs.AuthenticatorSelectionCriteria(
                resident_key=structs.ResidentKeyRequirement.REQUIRED, user_verification=_VERIFY_USER
            ),
        )
        return helpers.options_to_json_dict(options)

    def request_options(self, purpose: Purpose, person: Row | None = None) -> dict[str, Any]:
        options = webauthn.generate_authentication_options(
            rp_id=self._rp_id,
            challenge=self._challenge(purpose),
            timeout=DeskLimits.challenge_seconds * 1000,
            allow_credentials=[_descriptor(person)] if person else [],
            user_verification=_VERIFY_USER,
        )
        return helpers.options_to_json_dict(options)

    def check_creation(self, person: Row, answer: Any) -> Passkey:
        """It is single-use because a person who has a passkey cannot enrol."""
        try:
            credential = helpers.parse_registration_credential_json(answer)
            made = webauthn.verify_registration_response(
                credential=credential,
                expected_challenge=self._ours(credential.response.client_data_json, ("enrol", person["reference"])),
                expected_rp_id=self._rp_id,
                expected_origin=self._origin,
                require_user_verification=True,
            )
        except Denied:
            raise
        except Exception:  # the library lets its parsers' own errors through
            raise _refused(person, "enrol") from None
        transports = " ".join(sorted({each.value for each in credential.response.transports or ()}))
        return Passkey(made.credential_id, made.credential_public_key, made.sign_count, transports)

    def check_assertion(self, database: Database, person: Row, purpose: Purpose, answer: Any) -> None:
        """Passes once, for this person's own passkey answering a challenge that was made for this purpose."""
        try:
            credential = helpers.parse_authentication_credential_json(answer)
            challenge = self._ours(credential.response.client_data_json, purpose)
            handle = credential.response.user_handle
            if credential.raw_id != person["credential_id"] or (handle and handle != person["reference"].encode()):
                raise ValueError
            checked = webauthn.verify_authentication_response(
                credential=credential,
                expected_challenge=challenge,
                expected_rp_id=self._rp_id,
                expected_origin=self._origin,
                credential_public_key=person["public_key"],
                credential_current_sign_count=0,  # compared below, once the signature is known to be good
                require_user_verification=True,
            )
        except Denied:
            raise
        except Exception:  # as above
            raise _refused(person, purpose[0]) from None
        if person["sign_count"] and checked.new_sign_count <= person["sign_count"]:  # a synced passkey stays at 0
            raise _refused(person, "copied", "The passkey's counter did not rise, so there may be a copy of it.")
        self._answered = {each: expiry for each, expiry in self._answered.items() if expiry > time.time()}
        self._answered[challenge] = int.from_bytes(challenge[:_EXPIRY_BYTES])
        counting = "UPDATE approvers SET sign_count = ? WHERE reference = ?"
        database.execute(counting, [checked.new_sign_count, person["reference"]])

    def _challenge(self, purpose: Purpose) -> bytes:
        expiry = int(time.time() + DeskLimits.challenge_seconds).to_bytes(_EXPIRY_BYTES)
        return self._with_mac(expiry + self._mark + secrets.token_bytes(_NONCE_BYTES), purpose)

    def _with_mac(self, head: bytes, purpose: Purpose) -> bytes:
        return head + hmac.digest(self._key, head + json.dumps(purpose).encode(), "sha256")

    def _ours(self, client_data_json: bytes, purpose: Purpose) -> bytes:
        client_data = helpers.parse_client_data_json(client_data_json)
        challenge = client_data.challenge
        if len(challenge) != _HEAD_BYTES + _MAC_BYTES:
            raise ValueError
        if not challenge.startswith(self._mark, _EXPIRY_BYTES):
            raise _late("The desk was restarted while your passkey was being asked")
        if int.from_bytes(challenge[:_EXPIRY_BYTES]) <= time.time():
            raise _late(f"Your passkey took more than {DeskLimits.challenge_seconds // 60} minutes to answer")
        genuine = hmac.compare_digest(challenge, self._with_mac(challenge[:_HEAD_BYTES], purpose))
        if not genuine or challenge in self._answered or client_data.cross_origin:
            raise ValueError
        return challenge


def credential_id_of(answer: Any) -> bytes:
    try:
        return helpers.parse_authentication_credential_json(answer).raw_id
    except Exception:  # the library lets its parsers' own errors through
        raise Denied(400, "BAD_REQUEST", "This is not a passkey's answer.") from None


def _descriptor(person: Row) -> structs.PublicKeyCredentialDescriptor:
    """The transports tell a browser where to look, such as on a phone nearby."""
    transports = [structs.AuthenticatorTransport(each) for each in person["transports"].split()]
    return structs.PublicKeyCredentialDescriptor(id=person["credential_id"], transports=transports)


def _late(why: str) -> Denied:
    """It happens to honest people and gains nobody anything, so it raises no alert."""
    return Denied(403, "PASSKEY_LATE", f"{why}, so nothing was done. Try again.")


def _refused(person: Row, doing: str, detail: str = _WRONG_ANSWER) -> Denied:
    alert = Alert(person["tenant"], PASSKEY_REFUSED, f"{doing} {person['reference']}", detail)
    return Denied(403, "PASSKEY_REFUSED", "The passkey's answer was not accepted. Try again.", alert)
