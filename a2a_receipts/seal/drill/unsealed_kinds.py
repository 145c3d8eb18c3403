"""The drill's cases for action types that are declared to need no Seal."""

from ..format import canonical
from .case import Case
from .standard_kinds import RIDER, Change, Kind, ours, with_body


def _declared(then: Change = lambda _: None) -> Change:
    def change(case: Case) -> object:
        declared = case.stage.without_seal
        case.action["type"], case.approvals = declared[case.turn % len(declared)], []
        return then(case)

    return change


def _similar_name(case: Case) -> None:
    name = case.action["type"]
    name = [name.swapcase(), name + " ", name[:-1], name + ".write"][case.turn]
    while name in case.stage.registry or name in case.stage.without_seal:
        name += "-unlisted"
    case.action["type"] = name


def _names_declared_type(case: Case) -> None:
    case.action["payload"]["type"], case.approvals = case.stage.without_seal[0], []


async def _after_a_declared_action(case: Case) -> None:
    action, case.action = case.action, case.action | {"type": case.stage.without_seal[0]}
    await case.send_first()
    case.action = action


def _second_type(case: Case) -> None:
    other = canonical.dumps(next(iter(case.stage.registry)))
    with_body(lambda body: body.replace(b'"payload":', b'"type":%b,"payload":' % other))(case)


def _kind(name: str, reason: str | None, change: Change) -> Kind:
    return ours(f"no seal needed: {name}", reason, change)


UNSEALED = (
    _kind("declared type", None, _declared()),
    _kind("sent a second time", None, _declared(Case.send_first)),
    _kind("a seal that came along stays usable", None, _after_a_declared_action),
    _kind("a type with a similar name", "UNREGISTERED_ACTION", _declared(_similar_name)),
    _kind("another type names it in its payload", "NO_SEAL", _names_declared_type),
    _kind("a decoy", "DECOY_USED", _declared(lambda case: case.action["payload"].update(key=case.stage.decoy))),
    _kind("a third member", "MALFORMED_ACTION", _declared(lambda case: case.action.update(also="more"))),
    _kind("a second part", RIDER, _declared(lambda case: case.parts.extend(case.approved))),
    _kind("a second type", RIDER, _declared(_second_type)),
)
