"""The door through which resolvers, profiles and key stores come, ours and others' alike."""

from functools import cache
from importlib import metadata
from typing import Any

from .errors import ConfigError


@cache
def load(kind: str, name: str) -> Any:
    """Loads the plug-in of that name. Another package cannot take over one of our names by being installed."""
    group = f"a2a_receipts.{kind}"
    found = metadata.distribution("a2a-receipts").entry_points.select(group=group, name=name)
    found = found or metadata.entry_points(group=group, name=name)
    if not found:
        installed = ", ".join(sorted(metadata.entry_points(group=group).names))
        raise ConfigError(f"{name!r} is not among the installed {kind}: {installed}")
    if len({entry.value for entry in found}) > 1:
        raise ConfigError(f"several installed packages offer {name!r} among their {kind}")
    try:
        return found[name].load()
    except Exception as error:
        raise ConfigError(f"{name!r} is installed among the {kind}, but does not load: {error!r}") from error
