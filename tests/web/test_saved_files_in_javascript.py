"""The module's `verifyFile` and `sortFile`, on files as people save them."""

import pytest
from support.saved_files import SavedFiles
from support.verifiers import by_javascript


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return SavedFiles(tmp_path_factory.mktemp("saved"))


def checked(*texts, **options):
    return by_javascript([{"kind": "file", "text": text, "options": options} for text in texts])


@pytest.fixture(scope="module")
def reports(saved):
    jobs = [
        {
            "kind": "file",
            "text": case.data,
            "options": {"didDocuments": saved.documents, "request": case.request and case.request.decode()},
        }
        for case in saved.cases.values()
    ]
    return dict(zip(saved.cases, by_javascript(jobs), strict=True))


def test_each_file_gets_its_exit_code(saved, reports):
    wrong = {
        name: (each["exit_code"], each["error"], [(one["detail"], one["refusals"]) for one in each["verdicts"]])
        for name, each in reports.items()
        if each["exit_code"] != saved.cases[name].code
    }
    assert not wrong, "\n".join(map(str, wrong.items()))
