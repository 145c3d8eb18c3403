"""Each kind of alert in plain words, the same on the desk's page and on every channel. Pure.

Words are made when an alert is read, so one that an earlier release stored gets them too. Only `summary` can hold
text from outside, and it never holds a concern's.
"""

import re
from typing import NamedTuple

SEVERITIES = CRITICAL, SERIOUS, WARNING, ROUTINE = "critical", "serious", "warning", "routine"

# The detail of the alert, with an empty subject, that stands for those which a flood kept from a channel.
HELD_BACK = "More came than are sent one by one. `seal alerts` lists them."


class Known(NamedTuple):
    """What a desk can add to an alert. A gate knows none of it."""

    origin: str = ""
    tenant: str = ""  # given where the subject starts with it
    person: str = ""  # the label of the approver in the subject
    actor: str = ""  # the label of the approver in the detail
    action: str = ""  # as a phrase
    action_id: str = ""


class Wording(NamedTuple):
    severity: str
    title: str
    summary: str
    advice: str
    link: str = ""


OF_A_GATE = {
    "decoy_used": Wording(
        CRITICAL,
        "A decoy credential was used",
        'A request held the decoy "{subject}", which nobody has a reason to use. Nothing ran.',
        "Treat the place where it was planted as breached. Find out who sent the request, stop that agent, "
        "and replace the real credentials that were kept beside the decoy.",
    ),
    "outcome_unknown": Wording(
        SERIOUS,
        "An approved action may or may not have run",
        "After its approval, {action} was sent{sent_at}, but the agent did not answer.",
        "Check in the agent's own records whether it ran, before anyone approves it again.",
    ),
    "control_dark": Wording(
        SERIOUS,
        "One of a gate's controls has stopped working",
        "The gate cannot use {control}. {effect} The cause: {detail}",
        "Ask the gate's operator to restore it. Another alert will say when it works again.",
    ),
    "control_back": Wording(ROUTINE, "A gate's control works again", "The gate can use {control} again.", ""),
    "approval_refused": Wording(
        WARNING,
        "A gate did not accept an approval",
        "A caller presented a Seal for {action}, and the gate blocked it: {detail}",
        "Nothing ran on this attempt. Find out who the caller is, and how it came by the Seal.",
    ),
    "concern": Wording(
        WARNING,
        "A caller reported a concern",
        "Anyone can report a concern, so nothing in it is verified.",
        "Read it, and check what it says before you act on it.",
    ),
}
OF_THE_DESK = {
    "token_refused": Wording(
        SERIOUS,
        "A program tried to act as a person",
        "The desk refused {subject}, which is only for people who have signed in.",
        "Find out which program sent it. If it had a gate's token, replace that with `a2a-receipts desk token`.",
    ),
    "sign_on_failing": Wording(
        SERIOUS,
        "The sign-on provider cannot be reached",
        "People who use single sign-on cannot decide until it answers. The cause: {detail}",
        "Check the provider, and the desk's settings for it.",
    ),
    "passkey_refused": Wording(
        WARNING,
        "A passkey's answer was not accepted",
        "Someone tried to {doing} as {person}. {detail}",
        "Ask them whether it was they. If it was not, revoke them.",
        "/approvers",
    ),
    "asked_again": Wording(
        WARNING,
        "A refused action was asked for again",
        "A caller asked again for {action}, which a person had refused. It was not parked.",
        "If it keeps happening, find out why the caller does not accept the refusal.",
    ),
    "desk_full": Wording(
        WARNING,
        "Too many actions are waiting",
        'The gate "{subject}" sent more actions than can wait at once, so some were turned away or dropped.',
        "Decide the actions that wait. If one caller is sending most of them, stop it.",
        "/",
    ),
    "person_refused": Wording(ROUTINE, "An action was refused", "{actor} refused {action}.", ""),
    "revoked": Wording(ROUTINE, "An approver was revoked", "{actor} revoked {person}.", "", "/approvers"),
    "approver_joined": Wording(
        ROUTINE,
        "A new approver joined",
        "{person} enrolled a passkey through single sign-on.",
        "If you do not know them, revoke them.",
        "/approvers",
    ),
    "action_parked": Wording(
        ROUTINE, "An action is waiting for approval", "A caller asks for {action}. {detail}", "Open it and decide."
    ),
    "second_approver_needed": Wording(
        ROUTINE,
        "An action is waiting for a second approver",
        "One person has approved {action}, and it needs a second. {detail}",
        "Open it and decide, unless you gave the first approval.",
    ),
}
UNKNOWN = Wording(
    WARNING,
    "An alert of an unfamiliar kind",
    'This release has no description of the alert "{kind}". It says: {said}',
    "Show it to the operator. The gate and the desk may be of different releases.",
)
# For an alert that later news has overtaken.
MENDED = {
    "control_dark": Wording(
        ROUTINE, "One of a gate's controls stopped working for a while", "The gate could not use {control}.", ""
    ),
    "outcome_unknown": Wording(
        ROUTINE, "An approved action was answered late", "The agent has now answered {action}.", ""
    ),
}

_HELD_BACK = {
    "concern": Wording(
        WARNING,
        "Many concerns are arriving",
        "More concerns came than are sent to this channel one by one.",
        "Read them under Concerns at the desk. The gate's operator can list them all with `a2a-receipts seal alerts`.",
    ),
    "outcome_unknown": Wording(
        SERIOUS,
        "Many approved actions may or may not have run",
        "More actions went unanswered than are reported to this channel one by one.",
        "Check that the agent is up. The gate's operator can list them all with `a2a-receipts seal alerts`.",
    ),
    "action_parked": Wording(
        ROUTINE,
        "Many actions are waiting for approval",
        "More actions were parked than are announced one by one.",
        "Open the list of pending actions.",
        "/",
    ),
}
_LATE = Wording(
    ROUTINE,
    "An approval was used too late",
    "A caller presented a Seal for {action} after it had lapsed, so the gate blocked it.",
    "If the action is still wanted, the caller must ask for it again.",
)
_NOT_THE_CALLERS_FAULT = Wording(
    WARNING,
    "A fault kept an action from running",
    "A caller presented a Seal for {action}, and the gate had to block it: {detail}",
    "Ask the gate's operator to mend the fault. The caller can then try again.",
)
_FAULTS = "LEDGER_UNAVAILABLE REVOCATIONS_UNAVAILABLE KEY_UNRESOLVABLE AGENT_UNAVAILABLE AGENT_PATH_WRONG"
# Kinds that have another wording, chosen by the first word of the subject.
VARIANTS = {
    **{("approval_refused", code): _LATE for code in ("EXPIRED", "TOO_OLD")},
    **{("approval_refused", code): _NOT_THE_CALLERS_FAULT for code in _FAULTS.split()},
    ("approval_refused", "ALREADY_USED"): Wording(
        WARNING,
        "An approval was presented a second time",
        "A caller presented a used Seal for {action}. The gate blocked it, so it did not run twice.",
        "A caller that lost its reply may do this once. If it keeps happening, find out who the caller is.",
    ),
    ("revoked", "seal"): Wording(ROUTINE, "An approval was revoked", "{actor} revoked a Seal for {action}.", ""),
    ("passkey_refused", "copied"): Wording(
        SERIOUS,
        "A passkey may have been copied",
        "The passkey of {person} gave a correct answer, but its counter did not rise. The desk refused the answer.",
        "Ask them whether it was they. If it was not, revoke them and invite them again.",
        "/approvers",
    ),
}
_DOING = {"enrol": "enrol a passkey", "sign-in": "sign in", "decide": "decide on an action", "revoke": "revoke"}
_BLOCKED = "Actions that need a Seal are blocked until it can."
_CONTROLS = {
    "ledger": ("its ledger, where it records used Seals", _BLOCKED),
    "decoys": ("its file of decoys", "It still looks for the decoys that it had read."),
}
_A_RUN = re.compile(r"Seals were consumed at (?P<at>\S+) for (?P<type>.+) sha256:")


def template_for(kind: str, subject: str, detail: str, kinds: dict[str, Wording]) -> Wording:
    if kind not in kinds:
        return UNKNOWN
    if not subject and detail == HELD_BACK and kind in _HELD_BACK:
        return _HELD_BACK[kind]
    return VARIANTS.get((kind, subject.partition(" ")[0]), kinds[kind])


def word(kind: str, subject: str, detail: str, known: Known, template: Wording | None = None) -> Wording:
    if known.tenant:
        subject = subject.removeprefix(known.tenant).lstrip()
    template = template or template_for(kind, subject, detail, OF_A_GATE | OF_THE_DESK)
    control, effect = _CONTROLS.get(subject, (subject.replace("revocations of", "the revocation list of"), _BLOCKED))
    summary = template.summary.format(
        kind=kind.replace("_", " "),
        subject=subject,
        detail=detail if detail.endswith(".") else f"{detail}.",
        said=" - ".join(filter(None, (subject, detail))) or "nothing more.",
        action=known.action or action_phrase(_type_in(kind, subject, detail)),
        person=known.person or "an approver",
        actor=known.actor or "An approver",
        doing=_DOING.get(subject.partition(" ")[0], "use a passkey"),
        sent_at=f" at {run['at']}" if (run := _A_RUN.match(detail)) else "",
        control=control,
        effect=effect,
    )
    path = f"/actions/{known.action_id}" if known.action_id else template.link
    return template._replace(summary=summary, link=path and known.origin + path)


def action_phrase(action_type: str) -> str:
    return f'the action "{action_type}"' if action_type else "an action"


def _type_in(kind: str, subject: str, detail: str) -> str:
    match kind:
        case "approval_refused" | "asked_again":
            return subject.partition(" ")[2]
        case "person_refused":
            return subject.rpartition(" ")[0]
        case "outcome_unknown" if run := _A_RUN.match(detail):
            return run["type"]
    return ""
