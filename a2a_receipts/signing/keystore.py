"""The identity folder on disk. See docs/keys.md.

did.json is the record of public keys, key-N.pem are the private ones, and identity.json names the one that signs.
Each file is replaced atomically, in that order: key, document, pointer. So a crash at any point leaves a folder
whose signing key is published.

A did:webvh has its log, did.jsonl, in the place of did.json. Each change to the document is a new entry, signed by
the update key. That key signs nothing else, and only commands that change the log open it.

A key in a key store has no file. identity.json has its URI instead, and that takes version 2.
"""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..base.atomic import create_file, only_writer, replace_file
from ..base.encoding import printable, timestamp
from ..base.environment import variable
from ..base.errors import ConfigError, ReceiptsError, Unresolvable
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
from .store_signer import StoreSigner, is_uri, successor_of, uri_beside

if TYPE_CHECKING:
    from .did_log import DidLog

T = TypeVar("T")

VERSION = 2
_VERSION_WITHOUT_STORES = 1  # still written where it is enough, so that earlier releases open the folder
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
    signers: Mapping[str, str] = {}  # the URI of each key that is in a key store, by its name
    update_signer: str | None = None  # the same for the update key


class NoSuccessor(ReceiptsError):
    """The signing key was revoked, but no new key could take over."""


class _NewKey(NamedTuple):
    alg: str
    public_key: bytes
    private_key: Any = None
    uri: str | None = None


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
        self._passphrase = passphrase or variable(PASSPHRASE_VARIABLE) or None
        self._pointer, self.document_path = self.folder / "identity.json", self.folder / "did.json"
        self._names_update_key = update_key is not None
        self._update_uri = str(update_key) if is_uri(update_key) else None
        in_folder = update_key is None or self._update_uri
        self.update_key_path = (self.folder / UPDATE_KEY_NAME if in_folder else Path(update_key or "")).absolute()
        self._last_signer: StoreSigner | None = None
        self._watched = str(self._pointer), str(self.document_path)
        self._last_opened: tuple[bytes, Any] | None = None  # a key file, and its key or why it did not open

    def create(self, did: str, alg: str | None = None, signer: str | None = None) -> Stored:
        """`did` may be the bare "did:key", or a did:webvh without its SCID. The new identity completes either."""
        begins_log = did.startswith("did:webvh:") and not SCID.fullmatch(did.split(":")[2])
        if begins_log:
            _check_new_did(require_did(did).replace(":webvh:", f":webvh:Qm{'1' * 44}:", 1))
            did = did.replace(":webvh:", ":webvh:{SCID}:", 1)
        elif did != "did:key":
            _check_new_did(did)
        if self._names_update_key and not begins_log:
            raise ConfigError("only a new did:webvh has an update key; write the DID like did:webvh:agent.example")
        public = self.folder / (LOG_NAME if begins_log else "did.json")
        self._refuse_to_overwrite(public)  # before a key is made in a store
        update_uri = self._update_uri
        if begins_log and signer is not None and not self._names_update_key:
            update_uri = uri_beside(signer, "update")
        new_log = _did_log() if begins_log else None
        alg, public_key, private_key, uri = _new_key(alg, signer)
        profile, name = load_profiles([alg])[alg], "key-1"
        if did == "did:key":
            name = multikey(profile, public_key)
            did = f"did:key:{name}"
        document = new_document(did)
        publish(document, name, profile, public_key)
        files = [] if uri else [(self.key_path(name), to_pem(private_key, self._passphrase), 0o600)]
        if new_log:
            if update_uri:
                update_key = _update_key_in_store(update_uri, [public_key])
                update_uri = update_key.uri
            else:
                update_key = _new_update_key()
                files.append((self.update_key_path, to_pem(update_key, self._passphrase), 0o600))
            log = new_log.begin(document, update_key)
            files.append((public, log.text.encode(), 0o644))
            did = log.did
        else:
            files.append((public, document_text(document), 0o644))
        stored = Stored(did, name, alg, document, [], signers={name: uri} if uri else {}, update_signer=update_uri)
        files.append((self._pointer, _pointer_text(stored), 0o644))
        with self._writing(create=True), ExitStack() as undo:
            self._refuse_to_overwrite(public)
            for path, data, mode in files:
                _create(path, data, mode)
                undo.callback(path.unlink)  # half an identity would stand in the way of the next attempt
            undo.pop_all()
        return self.read()

    def _refuse_to_overwrite(self, public: Path) -> None:
        if taken := [path for path in (self._pointer, self.folder / "did.json", public) if os.path.exists(path)]:
            raise ConfigError(f"{taken[0]} already exists, and an identity is never overwritten")

    def read(self) -> Stored:
        if not self._pointer.exists():
            raise ConfigError(f"{self.folder} holds no identity; make one with: a2a-receipts init")
        pointer = jsontext.load_file(self._pointer)
        if not isinstance(pointer, dict):
            raise ConfigError(f"{self._pointer} is not a JSON object")
        if (version := self._member(pointer, "version", int)) not in (_VERSION_WITHOUT_STORES, VERSION):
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

    def update_key_is_protected(self) -> bool:
        return self.update_key_path.is_file() and is_encrypted(self._read_key(self.update_key_path))

    def rotate(self, alg: str | None = None, *, prepare: bool = False, signer: str | None = None) -> Stored:
        """Signs with a new key from now on. The old ones stay published, so their receipts stay VALID.

        With `prepare`, the new key is only published, and the next rotation starts to sign with it.
        The new key is where the last one is, unless `signer` names one in a key store.
        """
        with self._writing():
            stored = self.changeable()
            if stored.prepared is None:
                log = self._open_log(stored)
                new = self._next_key(stored, log, alg, signer)
                stored, key = self._add_key(stored, log, new, revoking=False)
            elif signer is not None:
                raise ConfigError(f"{stored.prepared} is already prepared; leave out --signer, or revoke that key")
            else:
                key = self._prepared_key(stored, stored.prepared, alg)
            if prepare:
                self._point(stored._replace(prepared=key_name(key)))
            else:
                self._point(stored._replace(active=key_name(key), alg=key.alg, prepared=None))
        return self.read()

    def revoke(self, name: str, since: float = math.inf, signer: str | None = None) -> Stored:
        """Marks a key revoked, from now or from the earlier time `since`. If it signs, a new key takes over first.

        A prepared key falls with the one that signs: it lay in the same folder, and has no receipts to lose.
        A key store that gives no new key does not hold up the revocation. NoSuccessor is then raised after it.
        """
        lacking = None
        with self._writing():
            stored = self.changeable()
            name = key_name(self.find(stored, name))
            if not _methods(stored, name):
                raise ConfigError(f"{name} is not under verificationMethod by that id; edit {self.document_path}")
            if signer is not None and name != stored.active:
                raise ConfigError(f"{name} does not sign, so no key takes over from it; leave out --signer")
            log = self._open_log(stored)
            if name == stored.active:
                if stored.prepared:
                    _mark_revoked(stored, stored.prepared, since)
                try:
                    new = self._next_key(stored, log, None, signer)
                except ReceiptsError as error:
                    if name not in stored.signers:
                        raise
                    lacking = NoSuccessor(str(error))
                    self._point(stored._replace(prepared=None))
                else:
                    stored, key = self._add_key(stored, log, new, revoking=True)
                    self._point(stored._replace(active=key_name(key), alg=key.alg, prepared=None))
            elif name == stored.prepared:
                self._point(stored._replace(prepared=None))
            _mark_revoked(stored, name, since)
            shrink_to_fit(stored.document, stored.alg, keep=name if lacking else None)
            self._write_document(stored, log)
        if lacking:
            raise lacking
        return self.read()

    def replace_update_key(self, new: str | Path) -> Stored:
        """Hands the log to a new update key, in a new file or a key store. The old key can add nothing after that."""
        with self._writing():
            if (log := self._open_log(stored := self.read())) is None:
                raise ConfigError(f"only a did:webvh whose log is in {self.folder} has an update key")
            if is_uri(new):
                update_key = _update_key_in_store(str(new), [key.public_key for key in stored.keys])
                if log.is_update_key(update_key.public_key):
                    raise ConfigError("that is the update key already; name a new one")
                uri = update_key.uri
            else:
                protected = self.update_key_is_protected() or not self.update_key_path.exists()
                update_key, uri = _new_update_key(), None
                _create(Path(new), to_pem(update_key, self._passphrase if protected else None), 0o600)
            log.hand_over(update_key)
            self._write_document(stored, log)
            if uri != stored.update_signer:
                self._point(stored._replace(update_signer=uri))
        return self.read()

    def _open_log(self, stored: Stored) -> "DidLog | None":
        """Called before anything is written, so that a missing or wrong update key changes nothing."""
        if stored.history is None:
            return None
        if uri := self._update_uri if self._names_update_key else stored.update_signer:
            return _did_log().resume(stored.history, StoreSigner.find(uri, "Ed25519", make=False))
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

    def _next_key(self, stored: Stored, log: "DidLog | None", alg: str | None, signer: str | None) -> _NewKey:
        if signer is None:
            alg, uri = alg or stored.alg, stored.signers.get(stored.active)
            signer = uri and successor_of(uri)
        new = _new_key(alg, signer)
        # A revoked key may have left the document. One that a crash left published has no URI yet, and may be taken.
        used = {
            key.public_key for key in stored.keys if key.revoked or key_name(key) in (*stored.signers, stored.active)
        }
        if new.public_key in used or new.uri in stored.signers.values() or (log and log.is_update_key(new.public_key)):
            raise ConfigError("this identity has used that key already; name a new one")
        return new

    def _add_key(self, stored: Stored, log: "DidLog | None", new: _NewKey, *, revoking: bool) -> tuple[Stored, Key]:
        alg, public_key, private_key, uri = new
        # A running agent must be able to open the new key as it did the last: same passphrase, owner and mode.
        model, protected = self._model_key(stored), not uri and self.is_protected(stored)
        if model and protected:
            self._open_key(model)
        names = [path.stem for path in self.folder.glob("key-*.pem")] + [*map(key_name, stored.keys), *stored.signers]
        names += [method_id.partition("#")[2] for method_id, _ in self._keys(stored.document, stored.did, alg).skipped]
        name = f"key-{1 + max(map(key_number, names), default=0)}"
        publish(stored.document, name, load_profiles([alg])[alg], public_key)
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
        if uri:
            stored = stored._replace(signers={**stored.signers, name: uri})
        else:
            pem = to_pem(private_key, self._passphrase if protected else None)
            create_file(self.key_path(name), pem, None if model else 0o600, like=model or self._pointer)
        self._write_document(stored, log)
        return stored, Key(f"{stored.did}#{name}", alg, public_key, math.inf, True)

    def _prepared_key(self, stored: Stored, name: str, alg: str | None) -> Key:
        key = self.find(stored, name)
        if alg not in (None, key.alg):
            raise ConfigError(f"{name} is already prepared, for {key.alg}; revoke it to choose another algorithm")
        if (
            key.revoked
            or (signer := self.signer(stored._replace(active=name, alg=key.alg))).public_key != key.public_key
        ):
            raise ConfigError(f"the prepared key {name} cannot sign; revoke it and rotate again")
        if isinstance(signer, StoreSigner):
            signer.probe()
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


def _new_key(alg: str | None, uri: str | None) -> _NewKey:
    if uri is not None:
        signer = StoreSigner.find(uri, alg)
        return _NewKey(signer.alg, signer.public_key, uri=signer.uri)
    (profile,) = load_profiles(["Ed25519" if alg is None else alg]).values()
    private_key = profile.generate()
    return _NewKey(profile.alg, LocalSigner(private_key, {profile.alg: profile}).public_key, private_key)


def _update_key_in_store(uri: str, signing_keys: list[bytes]) -> Any:
    if (key := StoreSigner.find(uri, "Ed25519")).public_key in signing_keys:
        raise ConfigError("the update key must not be a key that signs receipts")
    return key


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
    version = VERSION if stored.signers or stored.update_signer else _VERSION_WITHOUT_STORES
    pointer: dict[str, Any] = {"version": version, "did": stored.did, "active_key": stored.active, "alg": stored.alg}
    optional = {"prepared_key": stored.prepared, "signers": stored.signers, "update_signer": stored.update_signer}
    pointer |= {name: value for name, value in optional.items() if value}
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
