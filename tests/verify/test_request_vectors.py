import json

import pytest
from a2a_receipts.vectors import generate, request_cases

from a2a_receipts.format import jsontext
from a2a_receipts.wire.asked import read_asked
from a2a_receipts.wire.calls import read_call, read_route


@pytest.mark.parametrize("case", json.loads(request_cases.FILE.read_bytes())["cases"], ids=lambda case: case["id"])
def test_a_request_gets_its_stated_claim(case):
    route = read_route("POST", case["path"], "", "", [case["base"]])
    assert read_asked(read_call(route, case["path"], jsontext.loads(case["body_text"]))).claim() == case["claim"]


def test_the_file_is_what_the_generator_writes():
    assert generate.generate_from(request_cases) == request_cases.FILE.read_bytes()
