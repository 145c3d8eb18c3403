"""Several processes on the same sockets.

The supervisor serves nothing and has no thread and no event loop, so it is safe to fork at any time. Each worker
reports its figures over a pipe and is answered with the sum. When that pipe breaks, the supervisor is gone.
A worker that stops reporting is killed: nothing else frees the locks that it holds.

The settings are read once, before any worker starts. A worker that hangs with the ledger's lock keeps all from signing
until it is killed. A task that one worker signs while the reply to its message is on its way through another may get
a receipt that does not name that request. The sender then gets one that does, and that supersedes it.
"""

import asyncio
import logging
import multiprocessing
import signal
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from ..base import telemetry
from ..base.errors import ConfigError, cause_of
from ..metrics import Counts

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
Figures = tuple[Counts, int]  # the counters, and how many exchanges are open

_REPORT_SECONDS = 0.5
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_STARTS = 1.0  # in one worker's place
_SECONDS_TO_CLOSE = 10.0  # after draining: for the ledger and the last alerts
_LEAST_SILENCE_SECONDS = 4 * _REPORT_SECONDS
_SECONDS_TO_START = 20.0  # on top of the silence that any worker is allowed
_WRONG_SETTINGS = 2  # a worker's exit code


class Link:
    """A worker's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._thread = ThreadPoolExecutor(1, "a2a-receipts-link")
        self._sum: Figures = Counter(), 0
        self._serving = self._orphaned = False

    async def report(self, open_exchanges: int) -> Figures:
        """The sum over all the workers."""
        await asyncio.get_running_loop().run_in_executor(self._thread, self._exchange, open_exchanges)
        return self._sum

    async def keep_reporting(self, open_exchanges: Callable[[], int], orphaned: Callable[[], object]) -> None:
        self._serving = True
        while not self._orphaned:
            await self.report(open_exchanges())
            await asyncio.sleep(_REPORT_SECONDS)
        orphaned()

    def _exchange(self, open_exchanges: int) -> None:
        try:
            self._pipe.send((telemetry.counters.copy(), open_exchanges, self._serving))
            self._sum = self._pipe.recv()
        except (EOFError, OSError):
            self._orphaned = True


@dataclass
class _Worker:
    process: BaseProcess
    started: float
    counts: Counts
    open_exchanges: int = 0
    serving: bool = False
    silence: float = -_SECONDS_TO_START
    hung: bool = False


class Supervisor:
    """`serve` runs in each worker. It starts with STOP_SIGNALS blocked, so that none is lost before it can take it."""

    def __init__(self, count: int, serve: Callable[[Link], None], silence_seconds: float) -> None:
        self._serve = serve
        self._silence_seconds = max(silence_seconds, _LEAST_SILENCE_SECONDS)
        self._workers: dict[Connection, _Worker] = {}
        self._vacancies = [0.0] * count  # when each may be filled
        self._counts: Counts = Counter()  # the dead's too, so that no counter goes back
        self._told_to_stop = self._settings_refused = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    @property
    def open_exchanges(self) -> int:
        return sum(worker.open_exchanges for worker in self._workers.values())

    def run(self, all_serving: Callable[[], object]) -> None:
        """Keeps the workers running until a signal comes. Raises ConfigError if they cannot start."""
        announced = False
        while not self._told_to_stop:
            began = time.monotonic()
            self._fill_vacancies()
            self._listen()
            if self._settings_refused and not announced:
                raise ConfigError("a worker could not start with these settings; the line worker_failed says why")
            # A long round means that we were held up ourselves, perhaps with the whole machine.
            self._count_silence(min(time.monotonic() - began, _REPORT_SECONDS))
            if not (announced or self._vacancies) and all(worker.serving for worker in self._workers.values()):
                announced = True
                all_serving()

    def stop(self, drain_seconds: float) -> None:
        self._told_to_stop = True
        deadline = time.monotonic() + drain_seconds + _SECONDS_TO_CLOSE
        for worker in self._workers.values():
            worker.process.terminate()
        while self._workers:
            self._listen()
            if time.monotonic() > deadline:
                for worker in self._workers.values():
                    worker.process.kill()

    def _on_signal(self, *_: object) -> None:
        self._told_to_stop = True

    def _count_silence(self, seconds: float) -> None:
        for worker in self._workers.values():
            worker.silence += seconds
            if worker.silence > self._silence_seconds:
                _kill_as_hung(worker)

    def _fill_vacancies(self) -> None:
        for due in [each for each in self._vacancies if each <= time.monotonic()]:
            self._vacancies.remove(due)
            try:
                self._start()
            except OSError as error:
                telemetry.event(logging.ERROR, "worker_failed", cause=cause_of(error))
                self._vacancies.append(time.monotonic() + _SECONDS_BETWEEN_STARTS)

    def _start(self) -> None:
        ours, theirs = multiprocessing.Pipe()
        _limit_waits(ours, self._silence_seconds)
        process = multiprocessing.get_context("fork").Process(target=self._work, args=(theirs, ours))
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            theirs.close()
        self._workers[ours] = _Worker(process, time.monotonic(), Counter())

    def _work(self, pipe: Connection, supervisors_end: Connection) -> None:
        for inherited in (supervisors_end, *self._workers):
            inherited.close()  # or no pipe would break when the supervisor dies
        try:
            self._serve(Link(pipe))
        except Exception as error:
            telemetry.event(logging.ERROR, "worker_failed", cause=cause_of(error))
            sys.exit(_WRONG_SETTINGS if isinstance(error, ConfigError) else 1)

    def _listen(self) -> None:
        ready = wait(list(self._workers), _POLL_SECONDS)
        for pipe, worker in [each for each in self._workers.items() if each[0] in ready]:
            try:
                counts, worker.open_exchanges, serving = pipe.recv()
                self._counts += counts - worker.counts
                worker.counts, worker.silence = counts, 0
                pipe.send((self._counts, self.open_exchanges))
            except (EOFError, OSError) as error:
                if isinstance(error, BlockingIOError):
                    _kill_as_hung(worker)
                self._bury(pipe)
                continue
            if serving and not worker.serving:
                worker.serving = True
                telemetry.event(logging.INFO, "worker_started", pid=worker.process.pid)

    def _bury(self, pipe: Connection) -> None:
        worker = self._workers.pop(pipe)
        pipe.close()
        worker.process.join(_SECONDS_TO_CLOSE)
        worker.process.kill()
        worker.process.join()
        if worker.process.exitcode or not self._told_to_stop:
            telemetry.event(logging.ERROR, "worker_ended", pid=worker.process.pid, exit_code=worker.process.exitcode)
            self._counts["workers_ended", ()] += 1
        self._settings_refused |= worker.process.exitcode == _WRONG_SETTINGS
        worker.process.close()
        self._vacancies.append(worker.started + _SECONDS_BETWEEN_STARTS)


def _kill_as_hung(worker: _Worker) -> None:
    if not worker.hung:
        worker.hung = True
        telemetry.event(logging.ERROR, "worker_hung", pid=worker.process.pid)
        worker.process.kill()


def _limit_waits(pipe: Connection, seconds: float) -> None:
    """A worker can freeze half-way through a message. Reading or writing it then raises BlockingIOError."""
    timeval = struct.pack("ll", int(min(seconds, 2**31 - 1)), 0)
    with socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
        same.setblocking(True)  # whatever the process's default timeout is
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            same.setsockopt(socket.SOL_SOCKET, option, timeval)
