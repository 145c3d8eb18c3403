"""Where an application serves A2A, and the ways in which servers read a path."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from ..base.errors import ConfigError

# The prefixes under which A2A calls arrive, in lower case. Without any, they may arrive anywhere.
Roots = tuple[str, ...]

_PLAIN_PATH = re.compile(r"(?:/[\w~:-][\w.~:-]*+)++", re.ASCII)


def loose_path(path: str) -> str:
    """The most that any server might make of a decoded path."""
    if _PLAIN_PATH.fullmatch(path):
        return path
    # A router whose pattern ends in $ takes a path with a line break after it.
    return posixpath.normpath("/" + re.sub(";[^/]*", "", path).replace("\\", "/").lstrip("/")).rstrip("/ \t\r\n")


def served_at(paths: Iterable[str] | None) -> Roots:
    """Checks a `paths` argument."""
    if paths is None:
        return ()
    roots = [paths] if isinstance(paths, str) else list(paths)
    if not roots or not all(path.startswith("/") for path in roots):
        raise ConfigError("paths must list at least one path, each starting with /")
    return tuple(loose_path(path).lower() for path in roots)


@lru_cache(256)
def mounted(roots: Roots, mounts: tuple[str, ...]) -> Roots:
    """For an application below a prefix, whose paths may be written from the top, from there or from in between."""
    prefixes = [each for mount in mounts for each in accumulate(re.findall("/[^/]+", loose_path(mount).lower()))]
    return tuple(prefix + root for prefix in ("", *prefixes) for root in roots)


@lru_cache(256)
def is_under(roots: Roots, path: str) -> bool:
    return any(spelling.startswith(root + "/") for spelling in _spellings(path) for root in roots)


def may_be_under(roots: Roots, path: str) -> bool:
    """Whatever the application's prefix."""
    return any(root + "/" in spelling for spelling in _spellings(path) for root in roots)


def _spellings(path: str) -> tuple[str, str]:
    """Servers differ on dot segments, so a path is under a root if it is either with them resolved or without."""
    return loose_path(path).lower() + "/", path.lower() + "/"
