"""Log lines for the commands that run as servers."""

import json
import logging
import traceback
from pathlib import Path
from typing import Any

from ..base.encoding import timestamp


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        # Other libraries' arguments and exception messages can quote a request, so only the template is kept.
        name = getattr(record, "event", None) or str(record.msg).partition("\n")[0]
        fields: dict[str, Any] = dict(getattr(record, "fields", {"logger": record.name}))
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])[-3:]
            fields["error"] = record.exc_info[0].__name__
            fields["at"] = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
        head = {"time": timestamp(record.created), "level": record.levelname.lower(), "event": name}
        if self._as_json:
            return json.dumps(head | fields)
        return " ".join([*head.values(), *(f"{key}={json.dumps(value)}" for key, value in fields.items())])


def log_to_stderr(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("a2a_receipts").setLevel(level.upper())
