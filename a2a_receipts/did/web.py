"""The URL that a did:web or a did:webvh stands for."""

import re
from urllib.parse import unquote

from ..base.errors import Unresolvable
from ..base.limits import Limits
from ..format.did_syntax import DID

SCID = re.compile("Qm[1-9A-HJ-NP-Za-km-z]{44}")  # a SHA-256 multihash, of the first entry in a did:webvh's log
_AUTHORITY = re.compile(r"((?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63})(?:%3a([1-9][0-9]{0,4}))?")


class WebDid:
    """Such a DID taken apart. Raises Unresolvable for any other DID, and for one that names no proper URL."""

    def __init__(self, did: str) -> None:
        self.method = "did:webvh" if did.startswith("did:webvh:") else "did:web"
        if not (did.startswith(f"{self.method}:") and DID.fullmatch(did)):
            raise Unresolvable(f"it is not a {self.method}")
        if len(did) > Limits.id_chars:
            raise Unresolvable(f"the {self.method} is longer than {Limits.id_chars} characters")
        self.scid, place = None, did.removeprefix(f"{self.method}:")
        if self.method == "did:webvh":
            self.scid, _, place = place.partition(":")
            if not SCID.fullmatch(self.scid):
                raise Unresolvable("the did:webvh lacks its SCID, the 46 characters before the host")
        authority, *segments = place.split(":")
        match = _AUTHORITY.fullmatch(authority.lower())
        if match is None or len(match[1]) > 253 or int(match[2] or 443) > 65535:
            raise Unresolvable(f"the {self.method} does not start with a host name and an optional %3Aport")
        for segment in map(unquote, segments):
            if segment in ("", ".", "..") or "/" in segment or "\\" in segment or not segment.isprintable():
                raise Unresolvable(f"the {self.method} has a path segment that is empty or could lead out of its path")
        self.host = match[1]
        self.port = int(match[2] or 443)
        self.origin = f"https://{self.host}" + (f":{self.port}" if self.port != 443 else "")
        self.folder = "".join(f"/{segment}" for segment in segments)
        self.document_path = f"{self.folder or '/.well-known'}/{'did.jsonl' if self.scid else 'did.json'}"
        self.url = self.origin + self.document_path


def as_web(did: str) -> WebDid | None:
    try:
        return WebDid(did)
    except Unresolvable:
        return None
