"""Changes to an identity folder: making one, rotating and revoking. folder.py describes its files."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..base.atomic import create_file, only_writer, replace_file
from ..base.encoding import timestamp
from ..base.errors import ConfigError, ReceiptsError, Unresolvable
from ..base.limits import Limits
from ..did.document import Key
from ..did.log_text import LOG_NAME, require_library
from ..did.web import SCID, WebDid
from ..format.did_syntax import require_did
from ..format.profile import Profile, load_profiles
from .document_size import document_text, has_room_to_spare, shrink_to_fit
from .folder import VERSION, VERSION_WITHOUT_STORES, IdentityFolder, Stored, key_name, key_number
from .own_document import new_document, publish
from .signer import LocalSigner, is_encrypted, to_pem
from .store_signer import StoreSigner, is_uri, successor_of, uri_beside

if TYPE_CHECKING:
    from .did_log import DidLog

UPDATE_KEY_NAME = "update-key.pem"


class NoSuccessor(ReceiptsError):
    """The signing key was revoked, but no new key could take over."""


class _NewKey(NamedTuple):
    alg: str
    public_key: bytes
    private_key: Any = None
    uri: str | None = None


def multikey(profile: Profile, public_key: bytes) -> str:
    from multiformats import multibase  # slow to import

    return multibase.encode(profile.multicodec + public_key, "base58btc")


class KeyStore(IdentityFolder):
    def __init__(
        self,
        folder: str | os.PathLike[str],
        passphrase: str | None = None,
        *,
        update_key: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(folder, passphrase)
        self._names_update_key = update_key is not None
        self._update_uri = str(update_key) if is_uri(update_key) else None
        in_folder = update_key is None or self._update_uri
        self.update_key_path = (self.folder / UPDATE_KEY_NAME if in_folder else Path(update_key or "")).absolute()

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

    def changeable(self) -> Stored:
        stored = self.read()
        if stored.did.startswith("did:key:"):
            raise ConfigError("a did:key is its key, so it cannot rotate or revoke; make a new identity")
        for member in ("verificationMethod", "assertionMethod"):
            if not isinstance(stored.document.setdefault(member, []), list):
                raise ConfigError(f"{self.document_path}: {member} is not a list")
        return stored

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


def _check_new_did(did: str) -> None:
    require_did(did)
    if did.startswith(("did:key:", "did:jwk:")):
        raise ConfigError("that DID already names a key; for a new self-certifying one, give just did:key")
    if did.startswith(("did:web:", "did:webvh:")):
        try:
            WebDid(did)
        except Unresolvable as error:
            raise ConfigError(str(error)) from None


def _pointer_text(stored: Stored) -> bytes:
    version = VERSION if stored.signers or stored.update_signer else VERSION_WITHOUT_STORES
    pointer: dict[str, Any] = {"version": version, "did": stored.did, "active_key": stored.active, "alg": stored.alg}
    optional = {"prepared_key": stored.prepared, "signers": stored.signers, "update_signer": stored.update_signer}
    pointer |= {name: value for name, value in optional.items() if value}
    return json.dumps(pointer, indent=2).encode() + b"\n"
