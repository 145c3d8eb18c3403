"""What a signature algorithm's plug-in supplies."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from ..base import plugins

BUILT_IN = ("Ed25519", "ML-DSA-65")


class Profile(Protocol):
    alg: str  # as in `signature.alg`
    jws_alg: str
    key_size: int
    signature_size: int
    multicodec: bytes  # the public key's varint prefix
    jwk: Mapping[str, str]  # the members that mark a JWK as this algorithm's
    jwk_member: str  # the member that holds the public key

    def encode(self, raw: bytes) -> str:
        """The one spelling of a key or signature in a receipt."""

    def decode(self, text: str) -> bytes:
        """Raises ValueError. The caller checks the length, and that `encode` gives the text back."""

    def verify(self, public_key: bytes, message: bytes, signature: bytes) -> bool: ...

    def generate(self) -> Any:
        """A new `cryptography` private key."""

    def bind(self, private_key: Any) -> tuple[bytes, Callable[[bytes], bytes]] | None:
        """The public key and a signing function, or None for another algorithm's key."""


def load_profiles(profiles: Iterable[str | Profile] = BUILT_IN) -> dict[str, Profile]:
    loaded = [plugins.load("profiles", each)() if isinstance(each, str) else each for each in profiles]
    return {profile.alg: profile for profile in loaded}
