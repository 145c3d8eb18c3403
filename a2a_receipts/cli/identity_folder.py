"""What the commands that look after an identity folder share."""

import argparse
import sys
from pathlib import Path

from ..base.atomic import has_file_modes
from ..base.encoding import printable
from ..base.environment import is_set
from ..did.document import read_keys
from ..format.profile import load_profiles
from ..signing.folder import Stored
from ..signing.identity import Identity
from ..signing.keystore import UPDATE_KEY_NAME, KeyStore
from .passphrase import needed_passphrase

DEFAULT_FOLDER = Path("identity")


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", "--identity", type=Path, help="the identity's folder (default: identity)")


def add_signer_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--signer", metavar="URI", help=f"{summary}: pkcs11:..., hashivault://KEY or awskms:///ARN")


def add_update_key_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("did:webvh options").add_argument(
        "--update-key",
        metavar="PEM",
        help="the file or URI of the log's signing key "
        f"(default: {UPDATE_KEY_NAME} in the folder, or in the key store)",
    )


def unlocked(folder: Path, update_key: str | None = None, *, for_log: bool = False) -> KeyStore:
    """Asks at a terminal for a passphrase that is needed and is not in the environment."""
    passphrase = needed_passphrase(KeyStore(folder, update_key=update_key), for_log=for_log)
    return KeyStore(folder, passphrase, update_key=update_key)


def is_in_environment(folder: Path | None) -> bool:
    """A folder that the user named comes first."""
    return folder is None and is_set("A2A_RECEIPTS_KEY")


def open_identity(folder: Path | None) -> Identity:
    if is_in_environment(folder):
        return Identity.from_env()
    folder = folder or DEFAULT_FOLDER
    return Identity.load(folder, passphrase=needed_passphrase(KeyStore(folder)))


def stored_in_environment() -> Stored:
    """What a folder would say of the identity in the environment."""
    identity = Identity.from_env()
    key, document = identity.signing_key(), identity.document
    keys = read_keys(document, identity.did, load_profiles()).keys
    return Stored(identity.did, key.kid.partition("#")[2], key.profile.alg, document, keys, history=identity.history)


def tell_of_store(stored: Stored, name: str) -> None:
    uri = stored.signers[name]
    print(f"  {printable(uri, 1000)}  the private key, which stays in its store")
    if uri.startswith("awskms:") and KeyStore.find(stored, name).alg == "Ed25519":
        print(
            "Warning: with Ed25519, AWS KMS signs at most 4096 bytes, so a larger receipt or card goes unsigned.\n"
            "A key with the spec ML_DSA_65 has no such limit.",
            file=sys.stderr,
        )


def open_to_all(key_file: Path) -> str | None:
    """A warning, if any user can read this private key."""
    if has_file_modes() and key_file.exists() and key_file.stat().st_mode & 0o004:
        return f"{key_file} has read permission for every user; take it away with chmod o-r"
    return None
