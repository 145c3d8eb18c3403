"""The four encodings of A2A over HTTP, and how their members are read.

A null member is absent, and an absent one is its type's empty value. A member of the wrong type is ambiguous.
Each camelCase name may be in snake_case instead (`context_id`, `media_type`), but for four in 0.3 JSON-RPC, which
parts.py names; both at once are ambiguous, even if one is null (except for a file's source). Since some readers ignore
case, so is a name such as `Text`, which under Unicode case folding equals one of those below, or its snake_case,
without being one. That holds in a reply, payload, event, status, terminal status message, artifact, part and file, but
not inside `data` or `metadata`.

    jsonrpc method params result error request tenant metadata kind id taskId contextId task tasks message msg
    statusUpdate artifactUpdate status state update artifact artifacts artifactId append messageId parts content text
    data raw url file mediaType filename bytes uri mimeType name fileWithBytes fileWithUri history role description

The finished states are `completed` (3), `failed` (4), `canceled` (5) and `rejected` (7). The unfinished ones are
`unknown` (0, `TASK_STATE_UNSPECIFIED`, or absent), `submitted` (1), `working` (2), `input-required` (6) and
`auth-required` (8). 0.3 JSON-RPC spells them so. The others take the number, or a name such as `TASK_STATE_COMPLETED`;
0.3 REST has `TASK_STATE_CANCELLED` where 1.0 has `TASK_STATE_CANCELED`.

A message's parts are in `parts`, or in `content` in 0.3 REST. The status message is in `status.message`, or also in
`status.update` in 0.3 REST.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from ..base.errors import Malformed

T = TypeVar("T")

TERMINAL = frozenset(("completed", "failed", "rejected", "canceled"))
PAUSED = frozenset(("input-required", "auth-required"))

# In the order of protobuf's numbers.
_STATES = ("unknown", "submitted", "working", "completed", "failed", "canceled", "input-required", "rejected")
_STATES_BY_NUMBER = dict(enumerate((*_STATES, "auth-required")))
_STATES_BY_LETTERS = {state.replace("-", ""): state for state in _STATES_BY_NUMBER.values()} | {"cancelled": "canceled"}


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    rpc: bool
    legacy: bool  # A2A 0.3
    states: Mapping[Any, str]
    user_role: str = "ROLE_USER"
    agent_role: str = "ROLE_AGENT"

    @property
    def extension_header(self) -> str:
        return "X-A2A-Extensions" if self.legacy else "A2A-Extensions"


def _protobuf_states(canceled: str) -> dict[Any, str]:
    spelled = {"unknown": "unspecified", "canceled": canceled}
    return {
        spelling: state
        for number, state in _STATES_BY_NUMBER.items()
        for spelling in (number, "TASK_STATE_" + spelled.get(state, state).upper().replace("-", "_"))
    }


RPC_1 = Dialect("1.0-jsonrpc", rpc=True, legacy=False, states=_protobuf_states("canceled"))
REST_1 = Dialect("1.0-rest", rpc=False, legacy=False, states=RPC_1.states)
RPC_03 = Dialect(
    "0.3-jsonrpc",
    rpc=True,
    legacy=True,
    states={state: state for state in _STATES_BY_NUMBER.values()},
    user_role="user",
    agent_role="agent",
)
REST_03 = Dialect("0.3-rest", rpc=False, legacy=True, states=_protobuf_states("cancelled"))
DIALECTS = {dialect.name: dialect for dialect in (RPC_1, REST_1, RPC_03, REST_03)}


def state_in_any_spelling(spelled: Any) -> str | None:
    if type(spelled) is not str:
        return None
    return _STATES_BY_LETTERS.get(re.sub("[-_]", "", spelled.lower()).removeprefix("taskstate"))


@cache
def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)


_READ_NAMES = (
    "jsonrpc method params result error request tenant metadata kind id taskId contextId task tasks message msg "
    "statusUpdate artifactUpdate status state update artifact artifacts artifactId append messageId parts content "
    "text data raw url file mediaType filename bytes uri mimeType name fileWithBytes fileWithUri "
    "history role description"
)
_SPELLINGS = frozenset(each for name in _READ_NAMES.split() for each in (name, snake_case(name)))
_FOLDED = frozenset(name.casefold() for name in _SPELLINGS)
# With the usual names that we do not read, so that one look at an object nearly always settles it.
_SPELLINGS |= {"timestamp", "final", "lastChunk", "configuration"}
_ONLY_DICT = frozenset([dict])


def exact_case(holder: T) -> T:
    """Go's JSON reader matches member names without regard to case, and would find what we passed over."""
    if isinstance(holder, dict) and not _SPELLINGS.issuperset(holder):
        for name in holder.keys() - _SPELLINGS:
            if str(name).casefold() in _FOLDED:
                raise Malformed("a member's name is in the wrong case")
    return holder


def camel_case_in_rpc_03(holder: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
    """That dialect is not protobuf's JSON: Python's SDK would read a name in snake case, and JavaScript's would not."""
    if dialect is RPC_03 and not holder.keys().isdisjoint(("task_id", "context_id", "artifact_id", "mime_type")):
        raise Malformed(f"a member's name is in snake case, which {dialect.name} does not have")
    return holder


def spelling(holder: dict[str, Any], name: str, alias: str | None = None) -> str:
    """The name under which `holder` has a member: protobuf's JSON has two for most fields."""
    other = alias or snake_case(name)
    if other == name or other not in holder:
        return name
    if name in holder:
        raise Malformed(f"{name} is given in two spellings")
    return other


def member(holder: dict[str, Any], name: str, kind: type[T], alias: str | None = None) -> T:
    """A member in either spelling. As in protobuf, a missing or null one reads as its type's empty value."""
    if (alias or _other_spelling(name)) in holder:
        value = holder.get(spelling(holder, name, alias))
    else:
        value = holder.get(name)
    if type(value) is kind:
        return value
    if value is None:
        return kind()
    raise Malformed(f"{name} has the wrong type")


def objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = holder.get(name)
    if type(found) is not list or _other_spelling(name):
        found = member(holder, name, list)
    if not _ONLY_DICT.issuperset(map(type, found)):
        raise Malformed(f"{name} holds something other than objects")
    return found


@cache
def _other_spelling(name: str) -> str | None:
    return None if snake_case(name) == name else snake_case(name)
