"""Runs the examples in the README and the docs.

A page's `sh` and `python` blocks run in order, in one new folder. A comment on the line above a block changes that:
<!-- from examples/x.py --> means that the block stands in that file, which has its own test;
<!-- run by test_name --> means that this test runs the block, through `doc_example`.
An unmarked block in any other language must be output or data, in one of the languages ONLY_SHOWN.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import BLOCK, PAGES, ROOT, doc_example

RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
ONLY_SHOWN = ("text", "json", "toml")
MARKS = ("from ", "run by ")
# Markdown has more ways to show code than BLOCK reads: other fences, HTML, and indentation after an empty line.
TRACE_OF_CODE = re.compile(r"^.*(?:```|~~~|<pre|<!--).*|(?<=\n\n)(?: {4}|\t).*", re.M)


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    return list(BLOCK.finditer(page.read_text()))


def commands(page):
    unmarked = [block for block in blocks(page) if not block["mark"]]
    return [[*RUNNERS[block["language"]], block["code"]] for block in unmarked if block["language"] in RUNNERS]


def marked(kind):
    """What each mark of this kind names, and the code under it."""
    return [
        pytest.param(block["mark"].removeprefix(kind), block["code"], id=f"{name_of(page)} {block['mark']}")
        for page in PAGES
        for block in blocks(page)
        if (block["mark"] or "").startswith(kind)
    ]


def is_understood(block):
    if "```" in block["code"]:  # an unclosed block has swallowed the next one
        return False
    return block["mark"].startswith(MARKS) if block["mark"] else block["language"] in (*RUNNERS, *ONLY_SHOWN)


def overlooked(text):
    """The lines that open code which no test would look at, or hold a mark that applies to nothing."""
    return TRACE_OF_CODE.findall(BLOCK.sub(lambda block: "" if is_understood(block) else block[0], text))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name_of)
def test_the_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands(page):
        done = subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize(("path", "code"), marked("from "))
def test_an_excerpt_stands_in_its_file(path, code):
    source = (ROOT / path).read_text()
    assert any(textwrap.indent(code, " " * depth) in source for depth in (0, 4, 8, 12)), code


@pytest.mark.parametrize(("name", "code"), marked("run by "))
def test_a_block_left_to_another_test_is_taken_by_it(name, code):
    assert doc_example(name) == code
    assert any(f'doc_example("{name}")' in path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))


def test_no_block_is_overlooked():
    assert [(name_of(page), line) for page in PAGES for line in overlooked(page.read_text())] == []


@pytest.mark.parametrize(
    "block",
    [
        "```pyhton\ncode\n```",
        "```bash\ncode\n```",
        "```\ncode\n```",
        "```python title\ncode\n```",
        "```sh\nnever closed",
        "```text\nnever closed",
        "````sh\ncode\n````",
        "~~~sh\ncode\n~~~",
        "- item\n  ```sh\n  code\n  ```",
        "> ```sh\n> code\n> ```",
        "    code",
        "<pre>code</pre>",
        "<!-- ran by test_name -->\n```sh\ncode\n```",
        "<!-- run by test_name -->\n\n```text\ncode\n```",
    ],
)
def test_a_block_that_would_not_be_run_is_noticed(block):
    page = "Words.\n\n{}\n\n```sh\ntrue\n```\n"
    assert overlooked(page.format(block)) and not overlooked(page.format("More words."))
