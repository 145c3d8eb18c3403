"""The digests of a caller's message, behind the a2a.request claim.

An `a2a.request` claim has the further member `address_sha256`: `digest({ids, integers, messageId, path, request,
tenant})`, of the request as it was sent.

- `ids`: `[name, value]` for each member of the message that is `contextid`, `taskid` or `referencetaskids` when
  case-folded and without `_`, unless it is null, `""` or `[]`. They are sorted by the code points of the names as sent,
  and written with the folded ones.
- `integers`: `integers(parts)`.
- `messageId`: the message's, as the salt.
- `request`: the claim's `evidence_sha256`.
- `tenant`: the member of that name in `params`, or in the body in HTTP+JSON; `""` if it is absent, null, `false`, 0 or
  empty.
- `path`: in HTTP+JSON, the last segment before the route and 0.3's `/v1`, unless that belongs to the agent's own
  prefix; otherwise `""`.

If the agent knows that prefix, the claim has it as `base`. A caller cannot tell a prefix from a tenant. It therefore
also takes an empty `path`, if the prefix that it dialled is `base`, alone or after the folder of `subject_card`.
"""

from typing import Any, NamedTuple

from ..format.canonical import CHARS_AT_ONCE
from ..format.claims import REQUEST, Claim
from .calls import Call
from .dialects import Dialect, member
from .hashing import RunningParts, digest, digest_of_strings
from .parts import Part, message_parts

_USUAL_MEMBERS = frozenset(("messageId", "role", "parts", "content", "kind", "metadata"))
_ADDRESS_MEMBERS = ("contextid", "taskid", "referencetaskids")


class Asked(NamedTuple):
    digest: str  # of what the message says
    address: str  # of where it was sent, too
    prefix: str  # in HTTP+JSON, the path before the route
    base: str  # the part of that which is known to name no tenant
    tenantless: str  # the address, were the whole prefix to name no tenant

    def claim(self) -> Claim:
        made = {"type": REQUEST, "detail": "message", "evidence_sha256": self.digest, "address_sha256": self.address}
        return made | {"base": self.base} if self.base else made


def request_digest(message: dict[str, Any], dialect: Dialect) -> str:
    return parts_digest(message, message_parts(message, dialect))


def read_asked(call: Call) -> Asked:
    facts = _address_facts(call)
    short = not (facts["ids"] or facts["tenant"]) and len(facts["messageId"]) <= CHARS_AT_ONCE
    address = digest_of_strings(facts) if short else digest(facts)
    tenantless = digest(facts | {"path": ""}) if facts["path"] else address
    return Asked(facts["request"], address, call.prefix, call.root, tenantless)


def read_addresses(call: Call, home: str) -> tuple[str, list[str]]:
    """The request's digest, and the addresses that a caller may have signed, not knowing a prefix from a tenant."""
    facts = _address_facts(call)
    paths = {facts["path"]}
    if not (facts["path"] or call.dialect.rpc):
        paths.add((home + call.prefix).rpartition("/")[2])
    return facts["request"], [digest(facts | {"path": path}) for path in paths]


def _address_facts(call: Call) -> dict[str, Any]:
    message = call.message
    parts = message_parts(message, call.dialect)
    said, ids = parts_digest(message, parts), []
    for name in sorted(message.keys() - _USUAL_MEMBERS):  # in every spelling that some reader takes
        if (folded := name.casefold().replace("_", "")) in _ADDRESS_MEMBERS and message[name] not in (None, "", []):
            ids.append([folded, message[name]])
    integers = "" if _is_one_text(parts) else RunningParts(parts).integers
    tenant, segment = call.params.get("tenant") or "", call.prefix[len(call.root) :].rpartition("/")[2]
    salt = member(message, "messageId", str)  # the request's digest is in the receipt, and so hides nothing
    return {"ids": ids, "integers": integers, "messageId": salt, "path": segment, "request": said, "tenant": tenant}


def parts_digest(message: dict[str, Any], parts: list[Part]) -> str:
    said = {"messageId": (message_id := member(message, "messageId", str)), "parts": parts}
    is_short_text = _is_one_text(parts) and len(message_id) + len(parts[0]["text"]) <= CHARS_AT_ONCE
    return digest_of_strings(said) if is_short_text else digest(said)


def _is_one_text(parts: list[Part]) -> bool:
    return len(parts) == 1 and "text" in parts[0]
