"""What the commands that look after an identity folder share."""

import argparse
from pathlib import Path

from ..base.atomic import has_file_modes
from ..signing.keystore import UPDATE_KEY_NAME, KeyStore
from .passphrase import needed_passphrase


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dir", "--identity", type=Path, default=Path("identity"), help="the identity's folder (default: identity)"
    )


def add_update_key_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--update-key",
        type=Path,
        metavar="PEM",
        help=f"for a did:webvh, the key that signs its log (default: {UPDATE_KEY_NAME} in the folder)",
    )


def unlocked(folder: Path, update_key: Path | None = None) -> KeyStore:
    """Asks at a terminal for a passphrase that is needed and is not in the environment."""
    return KeyStore(folder, needed_passphrase(folder), update_key=update_key)


def open_to_all(key_file: Path) -> str | None:
    """A warning, if any user can read this private key."""
    if has_file_modes() and key_file.stat().st_mode & 0o004:
        return f"{key_file} has read permission for every user; take it away with chmod o-r"
    return None
