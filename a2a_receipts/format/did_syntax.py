"""DID syntax (DID Core 3.1)."""

import re
from typing import Any

from ..base.encoding import printable
from ..base.errors import ConfigError

# The longest DID holds an ML-DSA-65 key, as did:key or did:jwk.
MAX_KID_CHARS = 8192

_DID = r"did:[a-z0-9]+:(?:[A-Za-z0-9._:-]++|%[0-9A-Fa-f]{2})++(?<!:)"
DID = re.compile(_DID)
KID = re.compile(rf"({_DID})#[A-Za-z0-9._~!$&'()*+,;=:@/?%-]+")


def require_did(text: Any) -> str:
    if not (isinstance(text, str) and DID.fullmatch(text)):
        shown = "a URL" if "://" in str(text) else printable(str(text))  # it may hold a password
        raise ConfigError(f"{shown} is not a DID, such as did:web:agent.example")
    return text
