"""`make docs` builds the manual as a site. Its strict mode is also what checks every link and anchor of the pages."""

import json
import shutil
import subprocess
import sys

import pytest
from support import PAGES, ROOT


def build(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_every_page_is_built_and_can_be_searched(tmp_path):
    done = build(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr
    indexed = {each["location"] for each in json.loads((tmp_path / "search/search_index.json").read_text())["docs"]}
    assert {str(page.relative_to(ROOT).with_suffix(".html")) for page in PAGES[1:]} | {"index.html"} <= indexed


@pytest.mark.parametrize("link", ["docs/gone.md", "docs/page.md#gone", "gone.py", "docs/images/gone.png"])
def test_a_broken_link_fails_the_build(link, tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("# Page\n")
    (tmp_path / "README.md").write_text(f"# Home\n\n[A link]({link})\n")
    settings = (ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0]
    (tmp_path / "mkdocs.yml").write_text(settings)
    done = build(tmp_path, tmp_path / "site")
    assert done.returncode != 0 and "gone" in done.stderr
