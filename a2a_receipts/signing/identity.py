"""Who signs: a DID, its document and the key in use."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from ..base import telemetry
from ..base.encoding import from_base64
from ..base.environment import variable
from ..base.errors import ConfigError, ReceiptsError, Unresolvable
from ..did.document import Key, read_keys
from ..did.history import History
from ..did.log_text import own_history
from ..did.material import public_jwk
from ..did.web import as_web
from ..format import jsontext
from ..format.claims import Claim, own_claim
from ..format.did_syntax import DID, KID, require_did
from ..format.profile import BUILT_IN, Profile, load_profiles
from ..format.receipt import CARD_PATH, Receipt, Signed, draft, signature_member
from ..format.results import Reason
from .folder import key_name, key_number
from .keystore import KeyStore, multikey
from .own_document import new_document, publish
from .signer import PASSPHRASE_VARIABLE, LocalSigner, Signer, from_pem
from .store_signer import StoreSigner


class SigningKey(NamedTuple):
    kid: str
    profile: Profile
    signer: Signer

    async def sign(self, message: bytes) -> bytes:
        signature = await self.signer.sign(message)
        # A key store can be pointed at the wrong key; its receipts would look like forgeries for ever.
        outside = not isinstance(self.signer, LocalSigner | StoreSigner)  # the second checks its own
        if outside and not (
            len(signature) == self.profile.signature_size
            and self.profile.verify(self.signer.public_key, message, signature)
        ):
            raise ReceiptsError("the signer's signature does not fit its public key")
        return signature


class Identity:
    def __init__(
        self, did: str, signer: Signer, *, key_id: str | None = None, document: dict[str, Any] | None = None
    ) -> None:
        """For a key outside a folder. Give `document` to publish earlier keys too; it must list this one."""
        self.did = require_did(did)
        self._store: KeyStore | None = None
        self._stamp: object = None
        self._history: History | None = None
        self._keys: list[Key] = []  # stays empty if we were given no document, and so know of no other key
        self._adopt(signer, key_id, document)

    @classmethod
    def create(
        cls, folder: str | os.PathLike[str], did: str, *, alg: str = "Ed25519", passphrase: str | None = None
    ) -> Self:
        KeyStore(folder, passphrase).create(did, alg)
        return cls.load(folder, passphrase=passphrase)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, passphrase: str | None = None) -> Self:
        """Opens a folder made by `a2a-receipts init`, and follows its rotations and revocations from then on."""
        store = KeyStore(folder, passphrase)
        stored = store.read()
        identity = cls(stored.did, store.signer(stored), key_id=stored.active, document=stored.document)
        identity._store, identity._history = store, stored.history
        return identity

    @classmethod
    def from_env(cls, *, document: dict[str, Any] | None = None) -> Self:
        """From A2A_RECEIPTS_DID and A2A_RECEIPTS_KEY (PEM), and optionally ..._KEY_ID, ..._PASSPHRASE, ..._DOCUMENT."""
        did, pem = variable("A2A_RECEIPTS_DID"), variable("A2A_RECEIPTS_KEY")
        if did is None or pem is None:
            raise ConfigError(f"A2A_RECEIPTS_{'DID' if did is None else 'KEY'} is not set")
        # No value is quoted in an error, since the key may have been put in the wrong variable.
        if not DID.fullmatch(did.strip()):
            raise ConfigError("A2A_RECEIPTS_DID is not a DID, such as did:web:agent.example")
        signer = LocalSigner(from_pem(os.fsencode(pem), variable(PASSPHRASE_VARIABLE), "A2A_RECEIPTS_KEY"))
        history = None
        if document is None and (path := os.environ.get("A2A_RECEIPTS_DOCUMENT")):
            if not os.path.exists(path):
                raise ConfigError("A2A_RECEIPTS_DOCUMENT is not the path of a file that can be reached")
            history = own_history(Path(path)) if path.endswith(".jsonl") else None
            document = history.versions[-1].document if history else jsontext.load_file(Path(path))
        identity = cls(did.strip(), signer, key_id=os.environ.get("A2A_RECEIPTS_KEY_ID", "").strip(), document=document)
        identity._history = history
        return identity

    @property
    def document(self) -> dict[str, Any]:
        """The DID document to publish. It is served even while the signing key cannot be used."""
        self._follow_or_report()
        return self._document

    @property
    def history(self) -> History | None:
        """The log to publish, if the DID is a did:webvh."""
        self._follow_or_report()
        return self._history

    @property
    def signs_locally(self) -> bool:
        return isinstance(self._key.signer, LocalSigner)

    def signing_key(self) -> SigningKey:
        self._follow_folder()
        if self._published.revoked:
            raise ConfigError(f"{self._key.kid} is revoked, so it signs nothing")
        return self._key

    def has_revoked(self, kid: str) -> bool:
        """Also true of a key that has left the document, as a revoked one does when the document is full."""
        with suppress(ReceiptsError):
            self._follow_folder()
        if listed := [key for key in self._keys if key.id == kid]:
            return any(key.revoked for key in listed)
        # A later key than any of ours may be that of a replica whose copy of the document is newer.
        did, _, name = kid.partition("#")
        return did == self.did and any(0 < key_number(name) < key_number(key_name(key)) for key in self._keys)

    def card_url(self, public_url: str | None = None) -> str:
        """Where the agent's card is: under the public URL, or else where the did:web points."""
        if public_url is not None:
            if not _is_base_url(public_url):  # not quoted: it may hold a password
                raise ConfigError("the public URL must be like https://agent.example or https://example.org/agent")
            return public_url.rstrip("/") + CARD_PATH
        if web := as_web(self.did):
            return web.origin + web.folder + CARD_PATH
        raise ConfigError("only a did:web says where the agent is; give its public URL (public_url, --public-url)")

    async def issue(self, task_id: str, claims: list[Claim], *, subject_card: str | None = None) -> Receipt:
        """A receipt with claims of your own, outside any A2A exchange."""
        return await sign_receipt(self, subject_card or self.card_url(), task_id, [own_claim(c) for c in claims])

    def _follow_or_report(self) -> None:
        try:
            self._follow_folder()
        except ReceiptsError as error:
            telemetry.event(logging.ERROR, "identity_unusable", cause=str(error))

    def _follow_folder(self) -> None:
        if self._store is None:
            return
        try:
            stamp = self._store.stamp()
        except OSError as error:
            raise ConfigError(f"{error.filename}: {error.strerror}") from None
        if stamp != self._stamp:
            stored = self._store.read()
            if stored.did != self.did:
                raise ConfigError(f"{self._store.folder} now holds another DID; restart to use it")
            # A revocation is published even if the next key will not open.
            self._document, self._keys, self._history = stored.document, stored.keys, stored.history
            self._adopt(self._store.signer(stored), stored.active, stored.document)
            self._stamp = stamp

    def _adopt(self, signer: Signer, key_id: str | None, document: dict[str, Any] | None) -> None:
        profiles = load_profiles([signer.alg])
        fixed = _self_certified_id(self.did, profiles[signer.alg], signer.public_key)
        if fixed and key_id and key_id != fixed:
            raise ConfigError("a did:key or did:jwk fixes its key's id, so give none")
        key_id = key_id or fixed or "key-1"
        kid = f"{self.did}#{key_id}"
        if not KID.fullmatch(kid):
            raise ConfigError("key_id is the part of the key's id after the #, such as key-1")
        given = document is not None
        if document is None:
            document = new_document(self.did)
            publish(document, key_id, profiles[signer.alg], signer.public_key)
        try:
            keys = read_keys(document, self.did, profiles)
        except Unresolvable as error:
            raise ConfigError(str(error)) from None
        reason, detail, published = keys.check(Signed(self.did, kid, signer.alg, signer.public_key))
        if reason is not Reason.KEY_RESOLVED or published is None:
            raise ConfigError(f"this key's receipts would be INVALID: {detail}")
        self._key, self._published, self._document = SigningKey(kid, profiles[signer.alg], signer), published, document
        if given:
            self._keys = read_keys(document, self.did, load_profiles([*BUILT_IN, signer.alg])).keys


def _is_base_url(url: str) -> bool:
    # The text is signed as it stands, so what urlsplit would drop counts too.
    if not url.isprintable() or any(mark in url for mark in " ?#"):
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False


def _self_certified_id(did: str, profile: Profile, public_key: bytes) -> str | None:
    """Verifiers derive such a DID's document from the DID, so no document of ours can vouch for the key."""
    if not did.startswith(("did:key:", "did:jwk:")):
        return None
    method, _, value = did.removeprefix("did:").partition(":")
    if method == "key" and value == multikey(profile, public_key):
        return value
    with suppress(ValueError, AttributeError):
        if method == "jwk" and public_jwk(profile, public_key).items() <= jsontext.loads(from_base64(value)).items():
            return "0"
    raise ConfigError(f"this key's receipts would be INVALID: the did:{method} stands for another key")


async def sign_receipt(identity: Identity, subject_card: str, task_id: str, claims: list[Claim]) -> Receipt:
    """Signs any claims, the reserved types too."""
    key = identity.signing_key()
    receipt, message = draft(identity.did, subject_card, task_id, claims)
    receipt["signature"] = signature_member(key.profile, key.kid, key.signer.public_key, await key.sign(message))
    return receipt
