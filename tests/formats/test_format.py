import json

import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Format


def test_a_document_is_plain_json_that_later_releases_read(tmp_path):
    path, content = tmp_path / "doc.json", {"town": "Zürich", "sizes": [1, 2.5, None]}
    Format(2).write(path, content)
    assert json.loads(path.read_bytes()) == {"format": 2, **content}
    assert Format(2).read(path) == Format(3).read(path) == content


def test_a_document_from_an_editor_may_have_a_bom_and_no_version(tmp_path):
    path = tmp_path / "doc.json"
    path.write_text('{"a": 1}', "utf-8-sig")
    assert Format(1).read(path) == {"a": 1}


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
        Format(1).read(path)


def test_a_document_takes_each_migration_from_its_own_version_on(tmp_path):
    def adding(step):
        return lambda content, _: {"steps": [*content["steps"], step]}

    current = Format(4, {1: adding("first"), 3: adding("third")})
    for version, steps in {1: ["first", "third"], 2: ["third"], 4: []}.items():
        Format(version).write(tmp_path / "doc.json", {"steps": []})
        assert current.read(tmp_path / "doc.json") == {"steps": steps}
