"""Whole-or-nothing writes and versioned documents."""

import json

import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import read_document, replacing, write_document, write_file


def test_a_file_changes_only_when_its_write_is_complete(tmp_path):
    path = tmp_path / "new" / "folder" / "notes.txt"
    write_file(path, "old")
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path, failure):
    path = tmp_path / "notes.txt"
    path.write_text("old")

    def write_half():
        with replacing(path) as file:
            file.write(b"half")
            raise failure

    with pytest.raises(failure):
        write_half()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_written_file_has_ordinary_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    write_file(tmp_path / "atomic", "")
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_document_is_plain_json_that_later_releases_read(tmp_path):
    path, content = tmp_path / "doc.json", {"town": "Zürich", "sizes": [1, 2.5, None]}
    write_document(path, 2, content)
    assert json.loads(path.read_bytes()) == {"format": 2, **content}
    assert read_document(path, 2) == read_document(path, 3) == content


def test_a_document_from_an_editor_may_have_a_bom_and_no_version(tmp_path):
    path = tmp_path / "doc.json"
    path.write_text('{"a": 1}', "utf-8-sig")
    assert read_document(path, 1) == {"a": 1}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "does not exist"),
        (b'{"a": ', "not valid JSON"),
        (b'{"a": "\xe9"}', "not valid JSON"),
        (b"[1]", "JSON object"),
        (b'{"format": 2}', "Upgrade"),
        (b'{"format": "one"}', "format 'one'"),
    ],
)
def test_a_bad_document_is_refused_by_name(tmp_path, content, problem):
    path = tmp_path / "doc.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=rf"doc\.json.*{problem}"):
        read_document(path, 1)
