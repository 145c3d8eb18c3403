"""The identity folder on disk. See docs/keys.md.

did.json is the record of public keys, key-N.pem are the private ones, and identity.json names the one that signs.
Each file is replaced atomically, in that order: key, document, pointer. So a crash at any point leaves a folder
whose signing key is published.

A did:webvh has its log, did.jsonl, in the place of did.json. Each change to the document is a new entry, signed by
the update key. That key signs nothing else, and only commands that change the log open it.
"""

import json
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..base.atomic import create_file, only_writer, replace_file
from ..base.encoding import printable, timestamp
from ..base.errors import ConfigError, Unresolvable
from ..base.limits import Limits
from ..did.document import Key, KeySet, read_keys
from ..did.history import History
from ..did.log_text import LOG_NAME, own_history, require_library
from ..did.web import SCID, WebDid
from ..format import jsontext
from ..format.did_syntax import require_did
from ..format.profile import BUILT_IN, Profile, load_profiles
from .document_size import document_text, has_room_to_spare, shrink_to_fit
from .own_document import new_document, publish
from .signer import PASSPHRASE_VARIABLE, LocalSigner, from_pem, is_encrypted, to_pem

if TYPE_CHECKING:
    from .did_log import DidLog

T = TypeVar("T")

VERSION = 1
UPDATE_KEY_NAME = "update-key.pem"
_KEY_NAME = re.compile(r"key-([0-9]{1,9})")


class Stored(NamedTuple):
    did: str
    active: str  # the signing key's name, which is its fragment
    alg: str
    document: dict[str, Any]
    keys: list[Key]
    prepared: str | None = None  # published, and to sign after the next rotation
    history: History | None = None


def key_name(key: Key) -> str:
    return key.id.partition("#")[2]


def key_number(name: str) -> int:
    """The N of key-N, and 0 for any other name."""
    return int(match[1]) if (match := _KEY_NAME.fullmatch(name)) else 0


def multikey(profile: Profile, public_key: bytes) -> str:
    from multiformats import multibase  # slow to import

    return multibase.encode(profile.multicodec + public_key, "base58btc")


class KeyStore:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        passphrase: str | None = None,
        *,
        update_key: str | os.PathLike[str] | None = None,
    ) -> None:
        self.folder = Path(folder).absolute()
        self._passphrase = passphrase or os.environ.get(PASSPHRASE_VARIABLE) or None
        self._pointer, self.document_path = self.folder / "identity.json", self.folder / "did.json"
        self._names_update_key = update_key is not None
        self.update_key_path = self.folder / UPDATE_KEY_NAME if update_key is None else Path(update_key).absolute()
        self._watched = str(self._pointer), str(self.document_path)
        self._last_opened: tuple[bytes, Any] | None = None  # a key file, and its key or why it did not open

    def create(self, did: str, alg: str = "Ed25519") -> Stored:
        """`did` may be the bare "did:key", or a did:webvh without its SCID. The new identity completes either."""
        profile = load_profiles([alg])[alg]
        private_key, name = profile.generate(), "key-1"
        public_key = LocalSigner(private_key, {alg: profile}).public_key
        begins_log = did.startswith("did:webvh:") and not SCID.fullmatch(did.split(":")[2])
        if begins_log:
            _check_new_did(require_did(did).replace(":webvh:", f":webvh:Qm{'1' * 44}:", 1))
            did = did.replace(":webvh:", ":webvh:{SCID}:", 1)
        elif did == "did:key":
            name = multikey(profile, public_key)
            did = f"did:key:{name}"
        else:
            _check_new_did(did)
        if self._names_update_key and not begins_log:
            raise ConfigError("only a new did:webvh has an update key; write the DID like did:webvh:agent.example")
        document = new_document(did)
        publish(document, name, profile, public_key)
        files = [(self.key_path(name), to_pem(private_key, self._passphrase), 0o600)]
        if begins_log:
            log = _did_log().begin(document, update_key := _new_update_key())
            files.append((self.update_key_path, to_pem(update_key, self._passphrase), 0o600))
            files.append((self.folder / LOG_NAME, log.text.encode(), 0o644))
            did = log.did
        else:
            files.append((self.folder / "did.json", document_text(document), 0o644))
        files.append((self._pointer, _pointer_text(Stored(did, name, alg, document, [])), 0o644))
        with self._writing(create=True), ExitStack() as undo:
            if taken := [path for path in (self._pointer, self.folder / "did.json", files[-2][0]) if path.exists()]:
                raise ConfigError(f"{taken[0]} already exists, and an identity is never overwritten")
            for path, data, mode in files:
                _create(path, data, mode)
                undo.callback(path.unlink)  # half an identity would stand in the way of the next attempt
            undo.pop_all()
        return self.read()

    def read(self) -> Stored:
        if not self._pointer.exists():
            raise ConfigError(f"{self.folder} holds no identity; make one with: a2a-receipts init")
        pointer = jsontext.load_file(self._pointer)
        if not isinstance(pointer, dict):
            raise ConfigError(f"{self._pointer} is not a JSON object")
        if (version := self._member(pointer, "version", int)) != VERSION:
            raise ConfigError(f"{self._pointer} has version {version}; this release reads {VERSION}")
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
        return Stored(did, active, alg, document, self._keys(document, did, alg).keys, prepared, history)

    def signer(self, stored: Stored) -> LocalSigner:
        return LocalSigner(self._open_key(self.key_path(stored.active)), load_profiles([stored.alg]))

    def stamp(self) -> object:
        """Differs after any change to the folder's state."""
        pointer, document = map(os.stat, self._watched)
        return pointer.st_ino, pointer.st_mtime_ns, document.st_ino, document.st_mtime_ns, document.st_size

    def is_protected(self, stored: Stored) -> bool:
        """Whether the signing key has a passphrase. If that key is lost, the newest one left decides."""
        model = self._model_key(stored)
        return is_encrypted(self._read_key(model)) if model else bool(self._passphrase)

    def rotate(self, alg: str | None = None, *, prepare: bool = False) -> Stored:
        """Signs with a new key from now on. The old ones stay published, so their receipts stay VALID.

        With `prepare`, the new key is only published, and the next rotation starts to sign with it.
        """
        with self._writing():
            stored = self.changeable()
            if stored.prepared is None:
                key = self._add_key(stored, self._open_log(stored), alg or stored.alg, revoking=False)
            else:
                key = self._prepared_key(stored, stored.prepared, alg)
            if prepare:
                self._point(stored._replace(prepared=key_name(key)))
            else:
                self._point(stored._replace(active=key_name(key), alg=key.alg, prepared=None))
        return self.read()

    def revoke(self, name: str, since: float = math.inf) -> Stored:
        """Marks a key revoked, from now or from the earlier time `since`. If it signs, a new key takes over first.

        A prepared key falls with the one that signs: it lay in the same folder, and has no receipts to lose.
        """
        with self._writing():
            stored = self.changeable()
            name = key_name(self.find(stored, name))
            if not _methods(stored, name):
                raise ConfigError(f"{name} is not under verificationMethod by that id; edit {self.document_path}")
            log = self._open_log(stored)
            if name == stored.active:
                if stored.prepared:
                    _mark_revoked(stored, stored.prepared, since)
                successor = self._add_key(stored, log, stored.alg, revoking=True)
                self._point(stored._replace(active=key_name(successor), prepared=None))
            elif name == stored.prepared:
                self._point(stored._replace(prepared=None))
            _mark_revoked(stored, name, since)
            shrink_to_fit(stored.document, stored.alg)
            self._write_document(stored, log)
        return self.read()

    def replace_update_key(self, path: Path) -> Stored:
        """Hands the log to a new update key, in a new file. The old key can add nothing after that."""
        with self._writing():
            if (log := self._open_log(stored := self.read())) is None:
                raise ConfigError(f"only a did:webvh whose log is in {self.folder} has an update key")
            protected = is_encrypted(self._read_key(self.update_key_path))
            _create(path, to_pem(update_key := _new_update_key(), self._passphrase if protected else None), 0o600)
            log.hand_over(update_key)
            self._write_document(stored, log)
        return self.read()

    def _open_log(self, stored: Stored) -> "DidLog | None":
        """Called before anything is written, so that a missing or wrong update key changes nothing."""
        if stored.history is None:
            return None
        if not self.update_key_path.exists():
            raise ConfigError(
                f"{self.update_key_path} is missing, and only the update key can add to {LOG_NAME}; "
                "name it with --update-key"
            )
        return _did_log().resume(stored.history, self._open_key(self.update_key_path))

    def _write_document(self, stored: Stored, log: "DidLog | None") -> None:
        if log:
            log.append(stored.document)
        replace_file(self.document_path, log.text.encode() if log else document_text(stored.document))

    @staticmethod
    def find(stored: Stored, name: str) -> Key:
        for key in stored.keys:
            if key.id in (name, stored.did + name, f"{stored.did}#{name}"):
                return key
        raise ConfigError(f"there is no such key; see: a2a-receipts keys list ({stored.did})")

    def changeable(self) -> Stored:
        stored = self.read()
        if stored.did.startswith("did:key:"):
            raise ConfigError("a did:key is its key, so it cannot rotate or revoke; make a new identity")
        for member in ("verificationMethod", "assertionMethod"):
            if not isinstance(stored.document.setdefault(member, []), list):
                raise ConfigError(f"{self.document_path}: {member} is not a list")
        return stored

    def _member(self, pointer: dict[str, Any], name: str, kind: type[T]) -> T:
        if name not in pointer:
            raise ConfigError(f"{self._pointer} has no {name}")
        if type(value := pointer[name]) is not kind:
            wanted = "text in quotes" if kind is str else "a whole number with no point or quotes"
            raise ConfigError(f"{self._pointer}: {name} must be {wanted}, not {printable(json.dumps(value))}")
        return value

    def _add_key(self, stored: Stored, log: "DidLog | None", alg: str, *, revoking: bool) -> Key:
        # A running agent must be able to open the new key as it did the last: same passphrase, owner and mode.
        model, protected = self._model_key(stored), self.is_protected(stored)
        if model and protected:
            self._open_key(model)
        names = [path.stem for path in self.folder.glob("key-*.pem")] + [key_name(key) for key in stored.keys]
        names += [method_id.partition("#")[2] for method_id, _ in self._keys(stored.document, stored.did, alg).skipped]
        name = f"key-{1 + max(map(key_number, names), default=0)}"
        profile = load_profiles([alg])[alg]
        private_key = profile.generate()
        public_key = LocalSigner(private_key, {alg: profile}).public_key
        publish(stored.document, name, profile, public_key)
        if revoking:
            shrink_to_fit(stored.document, alg, keep=stored.prepared)  # identity.json still names that key
        elif not has_room_to_spare(stored.document):
            raise ConfigError(
                f"{self.document_path} would pass the {Limits.document_bytes} bytes that verifiers fetch; "
                "take out keys whose receipts you no longer need"
            )
        elif log and not log.has_room_to_spare():
            raise ConfigError(
                f"{self.document_path} has half the size that verifiers fetch, and the rest is kept for revocations; "
                "keep it published, and make a new identity"
            )
        pem = to_pem(private_key, self._passphrase if protected else None)
        create_file(self.key_path(name), pem, None if model else 0o600, like=model or self._pointer)
        self._write_document(stored, log)
        return Key(f"{stored.did}#{name}", alg, public_key, math.inf, True)

    def _prepared_key(self, stored: Stored, name: str, alg: str | None) -> Key:
        key = self.find(stored, name)
        if alg not in (None, key.alg):
            raise ConfigError(f"{name} is already prepared, for {key.alg}; revoke it to choose another algorithm")
        if key.revoked or self.signer(stored._replace(active=name, alg=key.alg)).public_key != key.public_key:
            raise ConfigError(f"the prepared key {name} cannot sign; revoke it and rotate again")
        return key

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

    def _point(self, stored: Stored) -> None:
        replace_file(self._pointer, _pointer_text(stored))

    @contextmanager
    def _writing(self, *, create: bool = False) -> Iterator[None]:
        """One writer at a time, so that a rotation cannot undo a revocation."""
        try:
            if create:
                self.folder.mkdir(parents=True, exist_ok=True)
            else:
                self.read()  # for its message, if there is no identity
            with only_writer(self.folder):
                yield
        except OSError as error:
            raise ConfigError(f"{self.folder}: {error.strerror}") from None


def _did_log() -> "type[DidLog]":
    require_library()
    from .did_log import DidLog

    return DidLog


def _new_update_key() -> Any:
    return load_profiles(["Ed25519"])["Ed25519"].generate()


def _create(path: Path, data: bytes, mode: int) -> None:
    """The update key may lie outside the folder, so an error names the file."""
    try:
        create_file(path, data, mode)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _ids(stored: Stored, name: str) -> tuple[str, str]:
    return f"{stored.did}#{name}", f"#{name}"


def _methods(stored: Stored, name: str) -> list[dict[str, Any]]:
    listed = stored.document["verificationMethod"]
    return [each for each in listed if isinstance(each, dict) and each.get("id") in _ids(stored, name)]


def _mark_revoked(stored: Stored, name: str, since: float) -> None:
    """A second revocation can only move the date back. One that had no date holds for all time, and gets none."""
    since = min(since, time.time(), *(key.disowned_from for key in stored.keys if key_name(key) == name))
    for method in _methods(stored, name):
        method |= {"revoked": True} | ({"revokedFrom": timestamp(since)} if math.isfinite(since) else {})
    asserting = stored.document["assertionMethod"]
    asserting[:] = [each for each in asserting if each not in _ids(stored, name)]


def _pointer_text(stored: Stored) -> bytes:
    pointer = {"version": VERSION, "did": stored.did, "active_key": stored.active, "alg": stored.alg}
    pointer |= {"prepared_key": stored.prepared} if stored.prepared else {}
    return json.dumps(pointer, indent=2).encode() + b"\n"


def _check_new_did(did: str) -> None:
    require_did(did)
    if did.startswith(("did:key:", "did:jwk:")):
        raise ConfigError("that DID already names a key; for a new self-certifying one, give just did:key")
    if did.startswith(("did:web:", "did:webvh:")):
        try:
            WebDid(did)
        except Unresolvable as error:
            raise ConfigError(str(error)) from None
