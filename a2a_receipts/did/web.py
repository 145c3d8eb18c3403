"""The URL that a did:web stands for."""

import re
from urllib.parse import unquote

from ..base.errors import Unresolvable
from ..base.limits import Limits
from ..format.did_syntax import DID

_AUTHORITY = re.compile(r"((?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63})(?:%3a([1-9][0-9]{0,4}))?")


class WebDid:
    """A did:web taken apart. Raises Unresolvable for any other DID, and for one that names no proper URL."""

    def __init__(self, did: str) -> None:
        if not (did.startswith("did:web:") and DID.fullmatch(did)):
            raise Unresolvable("it is not a did:web")
        if len(did) > Limits.id_chars:
            raise Unresolvable(f"the did:web is longer than {Limits.id_chars} characters")
        authority, *segments = did.removeprefix("did:web:").split(":")
        match = _AUTHORITY.fullmatch(authority.lower())
        if match is None or len(match[1]) > 253 or int(match[2] or 443) > 65535:
            raise Unresolvable("the did:web does not start with a host name and an optional %3Aport")
        for segment in map(unquote, segments):
            if segment in ("", ".", "..") or "/" in segment or "\\" in segment or not segment.isprintable():
                raise Unresolvable("the did:web has a path segment that is empty or could lead out of its path")
        self.host = match[1]
        self.port = int(match[2] or 443)
        self.origin = f"https://{self.host}" + (f":{self.port}" if self.port != 443 else "")
        self.folder = "".join(f"/{segment}" for segment in segments)
        self.document_path = f"{self.folder or '/.well-known'}/did.json"
        self.url = self.origin + self.document_path


def as_web(did: str) -> WebDid | None:
    try:
        return WebDid(did)
    except Unresolvable:
        return None
