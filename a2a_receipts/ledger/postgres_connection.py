"""psycopg's connection, with a bound on the server's silence. Only this module needs the driver when it is imported.

TCP's own timeouts cannot set that bound: a frozen server's kernel, or a relay, goes on acknowledging every packet.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg


class Connection(psycopg.Connection[Any]):
    silence_seconds = float("inf")

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *args, **options)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The driver sends in what the socket is ready for, which is nothing if a tenth of a second has passed."""
        try:
            awaited, heard = next(steps), time.monotonic()
            while (ready := (yield awaited)) or time.monotonic() - heard < self.silence_seconds:
                awaited = steps.send(ready)
                heard = time.monotonic() if ready else heard
        except StopIteration as done:
            return done.value
        self.close()
        raise psycopg.OperationalError(f"PostgreSQL did not answer for {self.silence_seconds:g} seconds")
