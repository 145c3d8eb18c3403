import copy
import enum
import json
import math
import random
import struct
import subprocess
from collections import OrderedDict

import pytest
import rfc8785
from csoai_openshell_harness import interceptor as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from support import program, shared

from a2a_receipts.base.errors import Malformed
from a2a_receipts.format import jsontext
from a2a_receipts.format.canonical import canonical, canonical_of_strings, general


class Text(str):
    pass


class Number(float):
    pass


class Items(list):
    pass


Level = enum.IntEnum("Level", ["LOW"])

EDGES = [*(float(f"1e{n}") for n in range(-323, 309)), *(2.0**n for n in range(-1074, 1024)), 0.0]
BOUNDARIES = [
    sign * near
    for edge in EDGES
    for near in (math.nextafter(edge, 0), edge, math.nextafter(edge, math.inf))
    for sign in (1, -1)
]
INTEGERS = [
    sign * (base + step) for base in (2**53, 2**63, 2**64, 10**21, 10**309) for step in range(-2, 3) for sign in (1, -1)
]
AWKWARD = 'a"\\/\0\x1f\x7f\x80\u2028\ud7ff\ue000\uffff\U00010000\U0001f600'


def doubles(count):
    rng = random.Random(8785)
    any_bits = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(count)]
    everyday = [rng.random() * 10 ** rng.randint(-8, 22) for _ in range(count)]
    return [number for number in (*BOUNDARIES, *any_bits, *everyday) if math.isfinite(number)]


def nests(leaves, names, *wrappers):
    def containers(inner):
        lists, objects = st.lists(inner, max_size=4), st.dictionaries(names, inner, max_size=4)
        return st.one_of(lists, objects, *(wrap(lists, objects) for wrap in wrappers))

    return st.recursive(st.none() | st.booleans() | names | leaves, containers, max_leaves=12)


def subclassed(lists, objects):
    return lists.map(Items) | objects.map(OrderedDict)


WILD_TEXT = st.lists(st.sampled_from([*AWKWARD, "\ud83d", "\ude00"]), max_size=3).map("".join)
WILD_NUMBERS = st.floats() | st.integers() | st.sampled_from(INTEGERS) | st.sampled_from(BOUNDARIES)
WILD = nests(WILD_NUMBERS, WILD_TEXT) | nests(
    WILD_NUMBERS | st.floats().map(Number) | st.sampled_from([Level.LOW, (1,), b"", {1: 2}]),
    WILD_TEXT | WILD_TEXT.map(Text),
    subclassed,
)
TAME_NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.integers(1 - 2**53, 2**53 - 1)
TAME = nests(TAME_NUMBERS, st.text(max_size=4) | st.text(AWKWARD, max_size=3))


def outcome(write, value, rounding):
    try:
        return write(value, rounding=rounding)
    except Malformed:
        return None


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_rfc_8785_files(name):
    value = jsontext.load_file(shared(f"data/jcs/input/{name}.json"))
    assert canonical(value) == general(value) == shared(f"data/jcs/output/{name}.json").read_bytes()


@settings(max_examples=500)
@given(WILD)
def test_the_fast_path_equals_the_definition_and_changes_nothing(value):
    before = repr(copy.deepcopy(value))
    for rounding in (False, True):
        assert outcome(canonical, value, rounding) == outcome(general, value, rounding)
    assert repr(value) == before


STRINGS = WILD_TEXT | WILD_TEXT.map(Text) | st.text('ab"\\\0\x7f', max_size=3)
FLAT = st.dictionaries(STRINGS, STRINGS, max_size=3)


@settings(max_examples=300)
@given(st.lists(FLAT | FLAT.map(OrderedDict) | st.just({1: "a"}), max_size=2))
def test_the_path_for_strings_equals_the_definition(value):
    assert outcome(lambda value, rounding: canonical_of_strings(value), value, False) == outcome(general, value, False)


@settings(max_examples=200)
@given(TAME)
def test_other_implementations_agree(value):
    assert canonical(value) == rfc8785.dumps(value) == reference._canon(value)


def test_doubles_at_every_boundary():
    numbers = doubles(5000)
    assert canonical(numbers).split(b",") == general(numbers).split(b",") == reference._canon(numbers).split(b",")


def test_ecmascript_writes_the_same_numbers_and_strings():
    values = [doubles(5000), [chr(code) for code in range(0x10100)]]
    script = "process.stdout.write(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
    done = subprocess.run([program("node"), "-e", script], input=json.dumps(values).encode(), capture_output=True)
    assert b"[%b,%b]" % (canonical(values[0]), canonical(values[1])) == done.stdout


def test_every_character_on_the_fast_path():
    text = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
    assert canonical(text) == general(text)


@pytest.mark.parametrize(
    ("number", "exact", "rounded"),
    [
        (2**53, b"9007199254740992", b"9007199254740992"),
        (2**53 + 1, None, b"9007199254740992"),
        (2**60, b"1152921504606847000", b"1152921504606847000"),
        (1152921504606847000, b"1152921504606847000", b"1152921504606847000"),
        (10**21, b"1e+21", b"1e+21"),
        (10**23, None, b"1e+23"),
        (10**309, None, None),
    ],
)
def test_big_integers(number, exact, rounded):
    assert (outcome(canonical, number, False), outcome(canonical, number, True)) == (exact, rounded)


def test_surrogates():
    assert canonical({"\ue000": "\ud83d\ude00", "\ud83d": 1}) == '{"\\ud83d":1,"\ue000":"\U0001f600"}'.encode()
    with pytest.raises(Malformed, match="duplicate"):
        canonical({"\ud83d\ude00": 1, "\U0001f600": 2})


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: {"\U0001f600": v}, lambda v: Items([v])])
def test_the_depth_limit_is_the_same_on_every_path(wrap):
    value = 1
    for _ in range(128):
        value = wrap(value)
    assert canonical(value) == general(value)
    assert outcome(canonical, [value], False) is outcome(general, [value], False) is None


@pytest.mark.parametrize("value", [(1,), {1}, b"a", {1: 2}, {None: 1}, math.nan, -math.inf, object()])
def test_what_is_not_json_is_refused(value):
    with pytest.raises(Malformed):
        canonical({"a": [value]})


@settings(max_examples=300)
@given(WILD, st.integers(1, 2))
def test_writing_in_slices_equals_the_definition(value, items_at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("a2a_receipts.format.canonical.ITEMS_AT_ONCE", items_at_once)
        for rounding in (False, True):
            assert outcome(canonical, value, rounding) == outcome(general, value, rounding)
