"""The identity folder on disk.

did.json is the record of public keys, key-N.pem are the private ones, and identity.json names the one that signs.
Each file is replaced atomically, in that order: key, document, pointer. So a crash at any point leaves a folder
whose signing key is published.

A did:webvh has its log, did.jsonl, in the place of did.json. Each change to the document is a new entry, signed by
the update key. That key signs nothing else, and only commands that change the log open it.

identity.json has these members:

    version        the integer 2 if `signers` or `update_signer` is there, and otherwise 1; any other is refused
    did            the DID, equal to the document's `id`
    active_key     the signing key's name; its `kid` is the DID, "#" and that name
    alg            that key's algorithm, as in a receipt
    prepared_key   optional: the name of the key that the next rotation switches to
    signers        optional: the URI of each key in a key store, by the key's name; such a key has no file
    update_signer  optional: the URI of the update key, which is otherwise update-key.pem or a file kept elsewhere

A key file is PKCS #8 in PEM, encrypted or not. A new key's N is one above the highest in the folder or the document.
A did:key's one key is named by its multibase value, and is stored as key-1.pem.

did.json may be a symbolic link, and members that an operator adds are kept. Each key is a JsonWebKey2020 under
`verificationMethod`, with an absolute `id`, the DID as `controller`, and a `publicKeyJwk`: OKP for Ed25519, AKP for
ML-DSA-65. `assertionMethod` lists the keys that are not revoked. A revoked key has `"revoked": true` and a time in
`revokedFrom`. did.jsonl has the format did:webvh:1.0, and its last entry holds the document.

A writer holds an exclusive flock on the folder, or on Windows a lock on .lock in it. A revocation writes the document
once more after the pointer. A reader takes no lock, and reads identity.json first. An interrupted command can be run
again. A killed writer can leave a .writing-* file, and a killed `init` a folder without identity.json; delete those.
"""

import json
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..base.encoding import printable
from ..base.environment import variable
from ..base.errors import ConfigError, Unresolvable
from ..did.document import Key, KeySet, read_keys
from ..did.history import History
from ..did.log_text import LOG_NAME, own_history
from ..format import jsontext
from ..format.did_syntax import require_did
from ..format.profile import BUILT_IN, load_profiles
from .signer import PASSPHRASE_VARIABLE, LocalSigner, from_pem, is_encrypted
from .store_signer import StoreSigner, is_uri

T = TypeVar("T")

VERSION = 2
VERSION_WITHOUT_STORES = 1  # still written where it is enough, so that earlier releases open the folder
_KEY_NAME = re.compile(r"key-([0-9]{1,9})")


class Stored(NamedTuple):
    did: str
    active: str  # the signing key's name, which is its fragment
    alg: str
    document: dict[str, Any]
    keys: list[Key]
    prepared: str | None = None  # published, and to sign after the next rotation
    history: History | None = None
    signers: Mapping[str, str] = {}  # the URI of each key that is in a key store, by its name
    update_signer: str | None = None  # the same for the update key


def key_name(key: Key) -> str:
    return key.id.partition("#")[2]


def key_number(name: str) -> int:
    """The N of key-N, and 0 for any other name."""
    return int(match[1]) if (match := _KEY_NAME.fullmatch(name)) else 0


class IdentityFolder:
    def __init__(self, folder: str | os.PathLike[str], passphrase: str | None = None) -> None:
        self.folder = Path(folder).absolute()
        self._passphrase = passphrase or variable(PASSPHRASE_VARIABLE) or None
        self._pointer, self.document_path = self.folder / "identity.json", self.folder / "did.json"
        self._last_signer: StoreSigner | None = None
        self._watched = str(self._pointer), str(self.document_path)
        self._last_opened: tuple[bytes, Any] | None = None  # a key file, and its key or why it did not open

    def read(self) -> Stored:
        if not self._pointer.exists():
            raise ConfigError(f"{self.folder} holds no identity; check the path, or make one with: a2a-receipts init")
        pointer = jsontext.load_file(self._pointer)
        if not isinstance(pointer, dict):
            raise ConfigError(f"{self._pointer} is not a JSON object")
        if (version := self._member(pointer, "version", int)) not in (VERSION_WITHOUT_STORES, VERSION):
            raise ConfigError(f"{self._pointer} has version {version}; this release reads 1 and {VERSION}")
        signers, update_signer = pointer.get("signers", {}), pointer.get("update_signer")
        if not (isinstance(signers, dict) and all(map(is_uri, signers.values()))):
            raise ConfigError(f"{self._pointer}: signers must give a key store's URI for each name")
        if not (update_signer is None or is_uri(update_signer)):
            raise ConfigError(f"{self._pointer}: update_signer must be a key store's URI")
        did, active, alg = (self._member(pointer, name, str) for name in ("did", "active_key", "alg"))
        prepared = None if pointer.get("prepared_key") is None else self._member(pointer, "prepared_key", str)
        # A did:webvh whose log is kept by other tools has a did.json here, as any other method has.
        has_log = require_did(did).startswith("did:webvh:") and (
            (self.folder / LOG_NAME).exists() or not (self.folder / "did.json").exists()
        )
        self.document_path = self.folder / (LOG_NAME if has_log else "did.json")
        self._watched = str(self._pointer), str(self.document_path)
        history = own_history(self.document_path) if has_log else None
        document = deepcopy(history.versions[-1].document) if history else jsontext.load_file(self.document_path)
        keys = self._keys(document, did, alg).keys
        return Stored(did, active, alg, document, keys, prepared, history, signers, update_signer)

    def signer(self, stored: Stored) -> LocalSigner | StoreSigner:
        if (uri := stored.signers.get(stored.active)) is None:
            return LocalSigner(self._open_key(self.key_path(stored.active)), load_profiles([stored.alg]))
        key, last = self.find(stored, stored.active), self._last_signer
        if last is None or (last.uri, last.public_key) != (uri, key.public_key):
            last = self._last_signer = StoreSigner(uri, key.alg, key.public_key)
        return last

    def stamp(self) -> object:
        """Differs after any change to the folder's state."""
        pointer, document = map(os.stat, self._watched)
        return pointer.st_ino, pointer.st_mtime_ns, document.st_ino, document.st_mtime_ns, document.st_size

    def is_protected(self, stored: Stored) -> bool:
        """Whether the signing key has a passphrase. If that key is lost, the newest one left decides."""
        model = None if stored.active in stored.signers else self._model_key(stored)
        return is_encrypted(self._read_key(model)) if model else bool(self._passphrase)

    @staticmethod
    def find(stored: Stored, name: str) -> Key:
        for key in stored.keys:
            if key.id in (name, stored.did + name, f"{stored.did}#{name}"):
                return key
        raise ConfigError(f"there is no such key; see: a2a-receipts keys list ({stored.did})")

    def _member(self, pointer: dict[str, Any], name: str, kind: type[T]) -> T:
        if name not in pointer:
            raise ConfigError(f"{self._pointer} has no {name}")
        if type(value := pointer[name]) is not kind:
            wanted = "text in quotes" if kind is str else "a whole number with no point or quotes"
            raise ConfigError(f"{self._pointer}: {name} must be {wanted}, not {printable(json.dumps(value))}")
        return value

    def _model_key(self, stored: Stored) -> Path | None:
        if (current := self.key_path(stored.active)).exists():
            return current
        return max(self.folder.glob("key-*.pem"), key=lambda path: (len(path.name), path.name), default=None)

    def _keys(self, document: Any, did: str, alg: str) -> KeySet:
        try:
            return read_keys(document, did, load_profiles([*BUILT_IN, alg]))
        except Unresolvable as error:
            raise ConfigError(f"{self.document_path}: {error}") from None

    def key_path(self, name: str) -> Path:
        # A did:key has one key, whose name is too long for a file.
        return self.folder / f"{name if _KEY_NAME.fullmatch(name) else 'key-1'}.pem"

    def _open_key(self, path: Path) -> Any:
        """Trying a passphrase is slow by design, and an agent asks at every request for as long as it fails."""
        pem, last = self._read_key(path), self._last_opened
        if last is None or last[0] != pem:
            try:
                last = pem, from_pem(pem, self._passphrase, str(path))
            except ConfigError as error:
                last = pem, str(error)
            self._last_opened = last
        if isinstance(last[1], str):
            raise ConfigError(last[1])
        return last[1]

    @staticmethod
    def _read_key(path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
