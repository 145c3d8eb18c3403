import json

from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.format.receipt import PRIOR_SLOT, SLOT
from a2a_receipts.wire.dialects import REST_1, RPC_1
from a2a_receipts.wire.events import read_event, read_task_list
from a2a_receipts.wire.splice import Change, set_receipts

RECEIPT = b'{"r":1}'
spaces = st.sampled_from(["", " ", "\r\n\t"])
spellings = [
    "1.10",
    "1E+2",
    "-0",
    "12345678901234567890123",
    "null",
    r'"\u00e9\/\ud800"',
    r'"}],\"metadata\":{"',
    '"😀"',
]
values = st.recursive(
    st.sampled_from(spellings),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{' ,'.join(items)}]")
        | inner.map(lambda value: f'{{"metadata": {value}, "task":{{}}}}')
    ),
    max_leaves=5,
)


def spliced(text, receipt=RECEIPT):
    return set_receipts(text.encode(), [Change(read_event(json.loads(text), RPC_1), receipt)]).decode()


@given(values, values, values, spaces)
def test_all_else_stays_as_written(before, own, after, space):
    head = f'{space}{{"z":{before},{space}"r\\u0065sult"{space}:{{"task":{space}{{'
    middle, tail = f'{space}"id":"t","b":{before}{space}', f',"a":{after}}}}},"id":{after}}}{space}'
    ours = f'"{SLOT}":{RECEIPT.decode()}'
    assert spliced(head + middle + tail) == f'{head}"metadata":{{{ours}}},{middle}{tail}'
    for was, becomes in (
        ("null", ours),
        (f"{{{space}}}", ours),
        (f'{{"k" :{own},"{SLOT}":null,"{PRIOR_SLOT}":1}}', f'{ours},"k" :{own},"{PRIOR_SLOT}":1'),
        (f'{{"{PRIOR_SLOT}":1,"signed-receipts\\/v1":[{own}]}}', f'{ours},"{PRIOR_SLOT}":[{own}]'),
    ):
        front = f'{head}{middle},"metad\\u0061ta":{space}'
        assert spliced(front + was + tail) == f"{front}{{{becomes}}}{tail}"


@given(st.lists(values | st.sampled_from(['"2.0"', "7", '"result"', '"task\\":{"']), max_size=6), spaces)
def test_the_task_is_found_whatever_members_come_first(before, space):
    members = "".join(f'{space}"m{index}"{space}:{space}{value}{space},' for index, value in enumerate(before))
    head = f'{space}{{{members}"result"{space}:{space}{{{members}"task":{space}{{'
    tail = '"id":"é","result":{"task":{}}}}}'
    assert spliced(head + tail) == f'{head}"metadata":{{"{SLOT}":{RECEIPT.decode()}}},{tail}'


def test_text_beyond_ascii_keeps_its_bytes():
    text = '{"é":"😀","result":{"task":{"id":"\x85\xa0","metadata":{"ü":"ß"}}},"z":"é"}'
    receipt = '{"r":"é\u2028"}'
    assert spliced(text, receipt.encode()) == text.replace('"ü"', f'"{SLOT}":{{"r":"é\\u2028"}},"ü"')


def test_without_a_receipt_the_occupant_still_moves():
    text = json.dumps({"result": {"task": {"id": "t", "metadata": {SLOT: "theirs"}}}})
    assert json.loads(spliced(text, None))["result"]["task"]["metadata"] == {PRIOR_SLOT: "theirs"}


@given(st.lists(st.booleans(), max_size=6))
def test_each_listed_task_gets_its_own_receipt(signed):
    text = json.dumps({"tasks": [{"id": str(index)} for index in range(len(signed))]}, indent=1)
    tasks = read_task_list(json.loads(text), REST_1)
    changes = [(task, task.task_id.encode()) for task, sign in zip(tasks, signed, strict=True) if sign]
    found = [
        task.get("metadata")
        for task in json.loads(set_receipts(text.encode(), [Change(*each) for each in changes]))["tasks"]
    ]
    assert found == [{SLOT: index} if sign else None for index, sign in enumerate(signed)]
