"""A body within the limit may hold tens of millions of tiny values, or one very long string."""

import subprocess
import sys

import pytest

from a2a_receipts.format.canonical import CHARS_AT_ONCE, ITEMS_AT_ONCE, canonical, general

# Address space stands in for a small machine, whose kernel refuses a reservation beyond its memory.
IN_A_SMALL_MACHINE = """
import resource
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.receipt import draft

value = {value}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 64 * 2**20,) * 2)
print(len(canonical(value)))
try:
    draft("did:web:a", "", "", value if type(value) is list else [value])
except ValueError as error:
    print(error)
"""


@pytest.mark.parametrize("count", [ITEMS_AT_ONCE, ITEMS_AT_ONCE + 1, 2 * ITEMS_AT_ONCE])
@pytest.mark.parametrize("last", ["é", "\U0001f600", "\ud800"], ids=["plain", "astral", "lone surrogate"])
def test_slicing_changes_no_byte(count, last):
    items = [*([1e21, 100.0, {"b": 1, "a": None}, "x"] * count)[: count - 1], last]
    members = {str(number): item for number, item in enumerate(items[2:])} | {"\uffff": 0, last: 1}
    for value in (items, members):
        assert canonical([value]) == general([value])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a limit on address space")
@pytest.mark.parametrize(
    ("value", "size"),
    [("[{}] * 500_000", 1_500_001), ("dict.fromkeys(map(str, range(10**6, 1_400_000)), '')", 5_200_001)],
    ids=["array", "object"],
)
def test_they_do_not_crash_the_process(value, size):
    done = subprocess.run(
        [sys.executable, "-c", IN_A_SMALL_MACHINE.format(value=value)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [str(size), "the receipt is larger than 1048576 bytes"]


@pytest.mark.parametrize("seam", ['"\n', "é\U0001f600", "\ud83d\ude00", "\ud800x"], ids=ascii)
def test_slicing_a_string_changes_no_byte(seam):
    text = "x" * (CHARS_AT_ONCE - 1) + seam
    for value in (text, [text], {"b": text, "a": 1}, {text: 1, "a": 1}):
        assert canonical(value) == general(value)


WITH_A_LONG_STRING = """
import resource
from contextlib import suppress
from a2a_receipts.format.receipt import SCHEMA, CheckFailed, check_integrity
from a2a_receipts.wire.asked import read_asked
from a2a_receipts.wire.calls import SEND, Call
from a2a_receipts.wire.dialects import RPC_1

def ask(part, name="m"):
    read_asked(Call(RPC_1, SEND, "", message=dict(messageId=name, parts=[part])))

def check(issuer="", claims=()):
    names = dict(issuer=issuer, subject_card="", task_id="", issued_at="2030-01-01T00:00:00Z")
    with suppress(CheckFailed):
        check_integrity(dict(schema=SCHEMA, claims=list(claims), signature=dict(), **names), dict())

long = "x" * 9 * 2**20
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20,) * 2)
for part in (dict(text=long), dict(raw=long), dict(url=long), dict(data=[long]), dict(data={long: 1})):
    ask(part)
ask(dict(text=""), long)
check(long)
check(claims=[dict(detail=long)])
check(claims=[{long: ""}])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a limit on address space")
def test_a_long_string_does_not_crash_the_process():
    done = subprocess.run([sys.executable, "-c", WITH_A_LONG_STRING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
