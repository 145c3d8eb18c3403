"""Evidence files in a folder, with a folder for each task. Several processes may share it.

A file is only ever added to by a timestamp. What still needs one is named by an empty file in `.unstamped`.
"""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..base import telemetry
from ..base.atomic import create_file, replace_file
from ..base.errors import ConfigError, Malformed, ReceiptsError, cause_of
from ..format import jsontext
from ..ledger.schema import hashed
from ..ledger.stamps import Tree
from ..runtime.authority import Authority, NotStamped
from .file import Evidence, is_evidence, to_bytes, upgraded
from .kept import Kept, Place
from .timestamps import leaves_of, needs_timestamp, with_timestamp

_MOST_FILES = 20_000  # under one token
_ABANDONED_SECONDS = 3600  # a mark is made before its file
_UNSAFE = re.compile("[^A-Za-z0-9_-]")


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self._marks = path, path / ".unstamped"
        self.stamps = self

    def make(self) -> None:
        try:
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            self._marks.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"evidence cannot be kept in {self._path}: {error.strerror}") from None

    async def has(self, place: Place, name: bytes) -> bool:
        return bool(await asyncio.to_thread(self._files, place, name))

    async def newest(self, place: Place, skipping: int) -> Evidence | None:
        def read() -> Evidence | None:
            for file in self._files(place)[::-1][skipping : skipping + 1]:
                with suppress(OSError, ReceiptsError):
                    return _load(file)
                return {}
            return None

        return await asyncio.to_thread(read)

    async def put(self, kept: Kept, replacing: Sequence[bytes]) -> None:
        await asyncio.to_thread(self._put, kept, replacing)

    async def oldest(self) -> float | None:
        return await asyncio.to_thread(lambda: min((since for since, _ in self._marked()), default=None))

    async def take_turn(self, seconds: float) -> bool:
        return True

    async def stamp(self, authority: Authority) -> int:
        def report(file: Path, error: Exception) -> None:
            telemetry.event(logging.ERROR, "not_stamped", cause=f"{file.name}: {cause_of(error)}")

        return await self.stamp_files((file for _, file in self._marked()), authority, report)

    def every_file(self) -> Iterator[Path]:
        return (file for file in self._path.rglob("*.json") if file.is_file())

    async def stamp_files(
        self, files: Iterator[Path], authority: Authority, report: Callable[[Path, Exception], object]
    ) -> int:
        """Those that need it. Only their hashes wait in memory. A file that fails is reported, and stops no other."""
        count = 0
        while some := await asyncio.to_thread(list, islice(files, _MOST_FILES)):
            if leaves := await asyncio.to_thread(self._leaves, some, report):
                tree = await asyncio.to_thread(Tree, [leaf for each in leaves.values() for leaf in each])
                token = await authority.stamp(tree.root)
                count += await asyncio.to_thread(self._add, leaves, tree, token, report)
        return count

    def _task_folder(self, place: Place) -> Path:
        """The agent chooses a task's id, so the id alone may neither make a path nor reach another agent's task."""
        return self._path / f"{_UNSAFE.sub('_', place.task_id[:64]) or 'no-task'}-{hashed(*place[:3]).hex()[:16]}"

    def _files(self, place: Place, name: bytes = b"") -> list[Path]:
        return sorted(self._task_folder(place).glob(f"[0-9]*{name.hex()}.json"))

    def _put(self, kept: Kept, replacing: Sequence[bytes]) -> None:
        older = [file for name in replacing for file in self._files(kept.place, name)]
        seconds, rest = divmod(time.time_ns() // 1000, 10**6)
        now = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{rest:06}Z"
        file = self._task_folder(kept.place) / f"{now}-{kept.kind}-{kept.name.hex()}.json"
        self.make()
        file.parent.mkdir(0o700, exist_ok=True)
        if needs_timestamp(kept.evidence):
            self._mark(file).touch(0o600)
        create_file(file, to_bytes(kept.evidence), 0o600)
        for each in older:
            each.unlink(missing_ok=True)
            self._mark(each).unlink(missing_ok=True)

    def _mark(self, file: Path) -> Path:
        return self._marks / f"{file.parent.name} {file.stem}"

    def _marked(self) -> Iterator[tuple[float, Path]]:
        with suppress(FileNotFoundError), os.scandir(self._marks) as marks:
            for mark in marks:
                task, _, name = mark.name.partition(" ")
                with suppress(FileNotFoundError):  # another process has stamped it
                    since, file = mark.stat().st_mtime, self._path / task / f"{name}.json"
                    if file.is_file() and not _UNSAFE.search(task):
                        yield since, file
                    elif time.time() - since > _ABANDONED_SECONDS:
                        os.unlink(mark)

    def _leaves(self, files: Iterable[Path], report: Callable[[Path, Exception], object]) -> dict[Path, list[bytes]]:
        found = {}
        for file in files:
            try:
                if needs_timestamp(evidence := _load(file)):
                    found[file] = leaves_of(evidence)
                else:
                    self._mark(file).unlink(missing_ok=True)
            except (OSError, ReceiptsError) as error:
                if file.exists():
                    report(file, error)
        return found

    def _add(self, files: Iterable[Path], tree: Tree, token: bytes, report: Callable[[Path, Exception], object]) -> int:
        count = 0
        for file in files:
            try:
                if needs_timestamp(evidence := _load(file)):
                    if not all(map(tree.__contains__, leaves_of(evidence))):
                        raise NotStamped("it changed while it was being stamped")
                    replace_file(file, to_bytes(with_timestamp(evidence, tree, token)))
                    count += 1
                self._mark(file).unlink(missing_ok=True)
            except (OSError, ReceiptsError) as error:
                if file.exists():
                    report(file, error)
        return count


def _load(file: Path) -> Evidence:
    """Any other JSON counts as a file with nothing in it."""
    try:
        return upgraded(found) if is_evidence(found := jsontext.load_file(file)) else {}
    except Malformed as error:
        raise ConfigError(str(error)) from None
