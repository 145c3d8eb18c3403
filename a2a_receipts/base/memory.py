"""How much memory this process may have, as Linux tells it. Elsewhere nothing is known."""

import ctypes
import gc
import math
import re
import threading
from functools import cache
from pathlib import Path

_GIB = 2**30
_CGROUPS = Path("/sys/fs/cgroup")
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_workers = 1
_freed: int | None = None  # since the last collection; None in a host's process, whose collector is not ours to run


@cache
def default_budget() -> int:
    """Under a cap, the other half is for the interpreter, the connections and the caches."""
    machine = _number(Path("/proc/meminfo"), r"MemTotal:\s+(\d+)") * 1024
    return int(min(_cap() / 2, max(machine / _workers / 2, 2 * _GIB), 8 * _GIB))


def fit_to_cap(workers: int) -> None:
    """For a process of our own, before it starts threads or workers. Under a cap, freed bodies must go back to the
    system, and a thread must not reserve the usual 8 MiB for its stack and 64 MiB for a heap of its own.
    """
    global _workers, _freed
    _workers, _freed = workers, 0
    if _cap() < math.inf:
        threading.stack_size(2 * 2**20)
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # only glibc has it, and needs it
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_MMAP_THRESHOLD, 2**20)


def note_freed(size: int) -> None:
    """A call that ends in an exception leaves its body in a reference cycle, and the collector counts no bytes."""
    global _freed
    if _freed is not None and (_freed := _freed + size) > default_budget() // 4:
        _freed = 0
        gc.collect()


def _cap() -> float:
    """A container's limit is for all workers together, and a limit on address space for each."""
    own = _CGROUPS / _found(Path("/proc/self/cgroup"), r"(?m)^0::/(.*)")
    files = [group / "memory.max" for group in (own, *own.parents)] + [_CGROUPS / "memory/memory.limit_in_bytes"]
    address_space = _number(Path("/proc/self/limits"), r"Max address space\s+(\d+)")
    # The first version of cgroups writes "no limit" as a number of 19 digits.
    return min(address_space, *(_number(file, r"^(\d{1,18})$") / _workers for file in files))


def _number(file: Path, pattern: str) -> float:
    return float(_found(file, pattern) or math.inf)


def _found(file: Path, pattern: str) -> str:
    try:
        match = re.search(pattern, file.read_text())
    except OSError:
        return ""
    return match[1] if match else ""
