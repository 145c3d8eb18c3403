"""Draws a few mutations for a reply. They come mostly from one family, so that those which need each other meet."""

from functools import partial

from . import framing as f
from . import structure as s
from .wire import Draft

MEMBERS = [s.add, s.rename, s.duplicate, s.empty, s.remove, s.wrap]
ENVELOPE = [partial(each, top=True) for each in [*MEMBERS, *[s.wrap] * 3, *[s.error_beside] * 4]]
BODY = [*MEMBERS, s.duplicate, s.snake_case, s.swap_kind, s.swap_state, s.set_flag, s.rearrange_list]
HTTP = [f.start_with, f.set_type, f.set_charset, f.set_status, f.set_chunks, f.split_data]
EVENTS = [s.rearrange_events, s.rearrange_events, s.insert_event, s.insert_event, s.cut_events]
LINES = [f.name_event, f.add_line, f.name_nothing, f.hide_event, f.respell_data, f.split_data, f.end_lines, f.cut_end]
ENDINGS = [f.name_event, f.name_event, f.cut_end, f.end_lines, partial(s.wrap, top=True), s.error_beside]
MILD = [f.split_data, f.set_chunks, s.snake_case, s.add, s.repeat_member]
BOUND = [s.tamper_with_receipt, s.tamper_with_receipt, s.swap_state, s.swap_role, s.round_integer, s.rearrange_list]
FORMS = [s.change_form, s.change_form, s.swap_state, s.set_flag, s.repeat_member, s.tamper_with_receipt]
# A family is what is always done, and what is drawn from.
FOR_REPLIES = [([], family) for family in (ENVELOPE, ENVELOPE, BODY, BODY, HTTP, MILD, BOUND, FORMS)]
FOR_REPLIES += [([s.answer_otherwise], FORMS)]
FOR_STREAMS = [([], family) for family in (ENVELOPE, BODY, BODY, HTTP, MILD, EVENTS, EVENTS, LINES, BOUND, FORMS)]
FOR_STREAMS += [([s.end_otherwise], ENDINGS), ([s.end_otherwise], EVENTS)]


def mutate(random, reply, dialect):
    """The mutated reply, and what was done to it."""
    draft = Draft.of(reply, dialect)
    draft.focus = random.choice([draft.frames[-1], random.choice(draft.frames)])
    families = FOR_STREAMS if draft.streams else FOR_REPLIES
    always, family = random.choice(families)
    # Without a planted text, a mutant may be harmless, or do harm by what it drops, moves or adds.
    planted = random.random() < (0.2 if family in (EVENTS, MILD) else 0.6)
    drawn = random.sample(family, random.choice([1, 2, 2, 3] if planted else [1, 1, 2]))
    stray = [random.choice(random.choice(families)[1])] * (random.random() < 0.25)
    steps = [*[s.plant] * planted, *always, *drawn, *stray]
    notes = [f"{getattr(step, 'func', step).__name__}({step(random, draft)})" for step in steps]
    return draft.reply(), notes
