"""Says what a file is that was given to the wrong option, and where it belongs."""

from io import BytesIO

from .basics import MAX_FILE, NoVerdict, Stop
from .file import is_evidence
from .jsontext import parse
from .opening import Stream, after_headers, pieces_of
from .parts import child, children
from .records import lines_in
from .strangers import READS, named_as_foreign, seems_to_be

TO_CHECK = "this seems to be a file to check, which goes with no option before it"


def what_it_is(data: bytes) -> str:
    if data.lstrip().startswith(b"HTTP/"):
        return "the file starts with HTTP headers; save it without them, as curl does without -i"
    lines = lines_in(BytesIO(data))
    try:
        piece = next(iter(pieces_of(after_headers(lines)[0], lines)))
        if isinstance(piece, Stream) or is_evidence(value := parse(piece.text, MAX_FILE, line=piece.number)):
            return TO_CHECK
        if what := named_as_foreign(value):
            raise seems_to_be(what)
    except (Stop, NoVerdict) as why:
        return str(why.args[-1]).removesuffix(READS)
    is_checkpoint = any(child(each, "type") == "ledger.checkpoint" for each in children(value, "claims"))
    return "this seems to be a checkpoint, which goes with --checkpoint" if is_checkpoint else TO_CHECK
