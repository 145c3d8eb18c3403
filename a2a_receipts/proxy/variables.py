"""The proxy's settings as environment variables: `tls.cert_file` is A2A_RECEIPTS_TLS_CERT_FILE."""

import difflib
import logging
import os
import re
from pathlib import Path
from typing import Any

from ..base import telemetry
from ..base.environment import FROM_FILE, PREFIX, variable
from ..base.errors import ConfigError
from ..base.settings import from_text, settings_of
from ..ledger.database import resolve_location

CONFIG_VARIABLE = PREFIX + "CONFIG"

_AGENTS = "AGENTS_"
# The identity's own, and those that Kubernetes sets for each Service whose name starts like ours.
_NO_SETTING = re.compile(
    r"CONFIG|KEY_ID|DOCUMENT|PASSPHRASE|(DID|KEY)(_FILE)?|(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT(_\d+_\w+)?)"
)

Settings = dict[str, tuple[tuple[str, ...], Any]]  # by variable: the place in the file, and the type


def read_variables(of_proxy: type, of_agent: type) -> dict[str, Any]:
    """A table like the file's. Its paths count from the working folder."""
    table: dict[str, Any] = {}
    shared, own = _by_variable(of_proxy), _by_variable(of_agent)
    for given in sorted(name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX)):
        known = _of_agent(given, own) if given.startswith(_AGENTS) else shared
        if (name := given if given in known else given.removesuffix(FROM_FILE)) not in known:
            _pass_over(given, known)
            continue
        # An empty list of trusted callers, as an unfilled template gives, must not pass for "anyone".
        if not (text := (variable(PREFIX + name) or "").strip()):
            raise ConfigError(f"{PREFIX}{name} is empty; give it a value, or do not set it")
        (*tables, setting), hint = known[name]
        holder = table
        for each in tables:
            holder = holder.setdefault(each, {})
        value = from_text(hint, text, Path.cwd(), PREFIX + name)
        holder[setting] = resolve_location(value) if setting == "ledger" else value
    return table


def _by_variable(kind: type) -> Settings:
    return {"_".join(place).upper(): (place, hint) for place, hint in settings_of(kind)}


def _of_agent(given: str, own: Settings) -> Settings:
    """The agent's name is what stands before the longest setting that ends the variable."""
    for setting in sorted(own, key=len, reverse=True):
        if found := re.fullmatch(f"{_AGENTS}([A-Z0-9_]+)_{setting}(?:{FROM_FILE})?", given):
            place, hint = own[setting]
            return {f"{_AGENTS}{found[1]}_{setting}": (("agents", found[1].lower().replace("_", "-"), *place), hint)}
    raise ConfigError(f"{PREFIX}{given} does not end in a setting of an agent, such as _UPSTREAM")


def _pass_over(given: str, known: Settings) -> None:
    """A misspelt setting must not pass for a default. But a token's variable may have any name, even one like ours."""
    if _NO_SETTING.fullmatch(given):
        return
    close = [name for name, (place, _) in known.items() if place[-1].upper() == given]
    # One that is spelt like a flag, such as TLS_CERT or ALLOW_HOST, has the start of a setting of TLS or trust.
    stem = given.upper().removeprefix("TRUST_")
    close += [name for name in known if name.startswith(("TLS_", "TRUST_")) and re.search(_in_words(stem), name)]
    if close := close or difflib.get_close_matches(given.upper(), known, 1, 0.8):
        raise ConfigError(f"{PREFIX}{given} is no setting; did you mean {PREFIX}{close[0]}?")
    telemetry.event(logging.WARNING, "variable_is_no_setting", variable=PREFIX + given)


def _in_words(stem: str) -> str:
    return rf"(?:\A|_){re.escape(stem)}S?(?:_|\Z)"
