"""The process that holds one PKCS #11 session. It answers lines of JSON, the first of which logs in.

It runs as a script and imports nothing of ours, so that it starts quickly. It ends when its input does.
"""

import faulthandler
import json
import os
import secrets
import signal
import sys
from typing import Any

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, MechanismFlag, ObjectClass, TokenFlag

_ED25519 = bytes.fromhex("06032b6570")  # its object identifier, in DER


class NoModule(Exception):
    pass


class LastTry(Exception):
    pass


class Session:
    def __init__(self, module: str, pin: str | None, path: dict[str, str]) -> None:
        given = {name: bytes.fromhex(value) for name, value in path.items()}
        self._label, self._id = given["object"].decode() if "object" in given else None, given.get("id")
        try:
            library = pkcs11.lib(module)
        except Exception:
            raise NoModule from None
        tokens = [each for each in library.get_tokens(token_flags=TokenFlag.TOKEN_INITIALIZED) if _fits(each, given)]
        if len(tokens) != 1:
            raise pkcs11.MultipleTokensReturned if tokens else pkcs11.NoSuchToken
        self._token = tokens[0]
        if pin and self._token.flags & TokenFlag.USER_PIN_FINAL_TRY:
            raise LastTry
        try:
            self._session = self._token.open(user_pin=pin)
        except (pkcs11.PinInvalid, pkcs11.PinLenRange):
            raise pkcs11.PinIncorrect from None
        self._private: Any = None

    def find(self, make: bool) -> bytes:
        named = {Attribute.LABEL: self._label, Attribute.ID: self._id}
        if make and not list(self._session.get_objects({name: value for name, value in named.items() if value})):
            self._generate()
        return bytes(self._key(ObjectClass.PUBLIC_KEY)[Attribute.EC_POINT][-32:])  # with or without a DER header

    def sign(self, message: bytes) -> bytes:
        if self._private is None:
            self._private = self._key(ObjectClass.PRIVATE_KEY)
        return bytes(self._private.sign(message, mechanism=Mechanism.EDDSA))

    def _key(self, kind: ObjectClass) -> Any:
        return self._session.get_key(kind, KeyType.EC_EDWARDS, self._label, self._id)

    def _generate(self) -> None:
        with self._token.open(rw=True) as writing:
            writing.generate_keypair(
                KeyType.EC_EDWARDS,
                label=self._label,
                id=self._id or secrets.token_bytes(16),
                store=True,
                capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
                public_template={Attribute.EC_PARAMS: _ED25519},
                private_template={Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False},
            )


def _fits(token: Any, given: dict[str, bytes]) -> bool:
    names = {"token": token.label, "manufacturer": token.manufacturer_id, "model": token.model}
    facts = {name: text.encode() for name, text in names.items()}
    facts |= {"serial": token.serial, "slot-id": b"%d" % token.slot.slot_id}
    return all(given.get(name, value) == value for name, value in facts.items())


def main(seconds: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to a whole group, while the parent still has work to sign
        signal.signal(number, signal.SIG_IGN)
    answers, session = os.fdopen(os.dup(1), "w"), None
    os.dup2(2, 1)  # some modules print
    for line in sys.stdin:
        request, result = json.loads(line), b""
        faulthandler.dump_traceback_later(seconds, exit=True)  # ends the process even while the module has it stuck
        try:
            if session is None:
                session = Session(**request)
            elif "message" in request:
                result = session.sign(bytes.fromhex(request["message"]))
            else:
                result = session.find(**request)
            answer = {"result": result.hex()}
        except Exception as error:
            answer = {"error": type(error).__name__}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
