"""Mutations of what is around the JSON. Each changes a draft, and says what it did."""

from .structure import forged_event
from .wire import dumps

NAMES = ["error", "error ", " error", "error\t", "Error", "message", ""]
# JavaScript ends a line only at LF, the Python SDK at CR too, and str.splitlines at all of these.
BREAKS = ["\r", "\r", "\x0b", "\x0c", "\x1c", "\x85", "\u2028", "\u2029"]
TYPES = [
    *("application/json", "application/a2a+json", "text/plain", "", "text/event-stream", "Text/Event-Stream"),
    "application/x-ndjson",
    # JavaScript asks only how the type starts.
    *("text/event-stream2", "text/event-stream, application/json", "application/json, text/event-stream"),
]


def _add_lines(random, draft, lines):
    random.choice([draft.focus.before, draft.focus.before, draft.focus.after]).extend(lines)
    return repr(lines)


def name_event(random, draft):
    names = random.choice([[random.choice(NAMES)], [random.choice(NAMES)], random.sample(["error", "message"], 2)])
    return _add_lines(random, draft, [random.choice(["event: ", "event: ", "event:"]) + name for name in names])


def add_line(random, draft):
    lines = [": ping", ":", "id: 1", "retry: 1", "other: 1", "data", "data:", "data: ", "event", " ", "\t", ""]
    return _add_lines(random, draft, [random.choice(lines)])


def name_nothing(random, draft):
    """JavaScript keeps the name of an event without data for the next one. A comment may come between the two."""
    draft.focus.before[:0] = lines = [f"event: {random.choice(NAMES)}", random.choice(["", ": ping"])]
    return repr(lines)


def hide_event(random, draft):
    """A forged event that only some readers will find."""
    gap, data = random.choice(BREAKS), dumps(forged_event(random, draft.dialect))
    in_a_line = f"{random.choice([':', 'id: 1', 'event: message'])}{gap}data: {data}{gap}"
    odd_field = random.choice(["\ufeffdata: ", " data: ", "Data: ", "data : ", ""]) + data
    draft.focus.before[:0] = lines = [random.choice([in_a_line, odd_field]), ""]
    return repr(lines)


def respell_data(random, draft):
    draft.focus.prefix = random.choice(["data:", "data:  ", "data:\t", "data: \ufeff", "data:\xa0", "Data: ", ": "])
    return repr(draft.focus.prefix)


def split_data(random, draft):
    draft.focus.indent = random.randrange(2)
    return "over many lines"


def end_lines(random, draft):
    line_end, everywhere = random.choice(["\r\n", "\r\n", "\r\r\n", "\n\r", *BREAKS]), random.random() < 0.6
    for frame in draft.frames if everywhere else [draft.focus]:
        frame.line_end = line_end
    return f"{line_end!r}, {everywhere=}"


def cut_end(random, draft):
    """Python drops an event that lacks its blank line. JavaScript drops only a line that lacks its end."""
    draft.cut = random.choice([1, 1, 2, 3])
    return f"by {draft.cut}"


def start_with(random, draft):
    draft.start = random.choice(["\ufeff", "\ufeff", "\ufeff\ufeff", "\n", " ", "\r"])
    return repr(draft.start)


def set_type(random, draft):
    draft.content_type = random.choice(TYPES)
    if random.random() < 0.3:  # an event in place of a reply, or the reverse
        draft.streams, draft.frames = not draft.streams, [draft.focus]
    return f"{draft.content_type!r}, {draft.streams=}"


def set_charset(random, draft):
    """Python's json guesses UTF-16 and UTF-32 from the bytes. Neither SDK heeds the label."""
    label = random.choice(["utf-8", '"UTF-8"', "latin-1", "utf-16", "utf-16-le", "utf-32", "utf-7"])
    draft.encoding = random.choice(["utf-8", label if label.startswith("utf") else "utf-8"])
    draft.content_type += random.choice([f"; charset={label}", f"; charset={label}", ""])
    return f"{draft.content_type!r} in {draft.encoding}"


def set_status(random, draft):
    draft.status = random.choice([201, 202, 204, 206, 299, 300, 302, 400, 404, 500])
    return str(draft.status)


def set_chunks(random, draft):
    draft.chunk_size = random.choice([1, 7, *range(20, 400, 9)])
    return f"of {draft.chunk_size} bytes"
