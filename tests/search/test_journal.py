"""The journal after crashes, damage and a full disk."""

import errno
import io
import json
from pathlib import Path

import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.search.journal import read_records


def test_records_read_back_as_they_were_written(search, tmp_path):
    assert search() == read_records(tmp_path / "run")


def test_a_finished_search_has_has_converged_to_do(search):
    assert search() == search()


def test_an_interruption_at_every_trial_changes_nothing(search, formula, journal, tmp_path):
    started = set()

    def interrupt_once(trial):
        if trial not in started:
            started.add(trial)
            raise KeyboardInterrupt
        return formula(trial)

    for _ in search("whole", trials=10):
        with pytest.raises(KeyboardInterrupt):
            search(evaluate=interrupt_once, trials=10)
    search(evaluate=interrupt_once, trials=10)
    assert journal(tmp_path / "run") == journal(tmp_path / "whole")
    assert (tmp_path / "run/best.json").read_text() == (tmp_path / "whole/best.json").read_text()


def test_a_torn_last_line_is_ignored_and_its_trial_is_run_again(search, journal, tmp_path):
    records, whole = search(), journal(tmp_path / "run")
    path = tmp_path / "run/reseeds.jsonl"
    path.write_bytes(path.read_bytes()[:-30])
    assert read_records(tmp_path / "run") == records[:-1]
    search()
    assert journal(tmp_path / "run") == whole


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda line: line[:40], "is damaged"),
        (lambda line: b"\xff\0\0", "is damaged"),
        (lambda line: json.dumps(json.loads(line) | {"status": "great"}).encode(), "status"),
        (lambda line: json.dumps(json.loads(line) | {"format": 99}).encode(), "Upgrade autoctr"),
    ],
)
def test_an_unreadable_line_is_named_and_left_in_place(search, tmp_path, damage, problem):
    search(trainer="paper", trials=3)
    path = tmp_path / "run/trials.jsonl"
    first, second, *rest = path.read_bytes().split(b"\n")
    path.write_bytes(content := b"\n".join([first, damage(second), *rest]))
    with pytest.raises(UserError, match=rf"trials\.jsonl, line 2\b.*{problem}"):
        search(trainer="paper", trials=3)
    assert path.read_bytes() == content


def test_a_search_goes_on_after_a_full_disk(search, journal, tmp_path, monkeypatch):
    class FillsUp(io.FileIO):
        def write(self, line):
            if json.loads(line)["id"] < 4:
                return super().write(line)
            super().write(line[:50])
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_on_small_disk(path, mode="r", *rest, opener=Path.open, **options):
        appends = path.name == "trials.jsonl" and "a" in mode
        return FillsUp(path, "a") if appends else opener(path, mode, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_small_disk)
        with pytest.raises(OSError, match="No space"):
            search()
    assert not (tmp_path / "run/trials.jsonl").read_bytes().endswith(b"\n")
    search()
    search("whole")
    assert journal(tmp_path / "run") == journal(tmp_path / "whole")
