"""The migrations of `baselines.json`, and of the library's entries that stand in for baselines."""

from collections.abc import Iterator
from pathlib import Path

from autoctr_cli.formats.format import Content

_CUT_SHORT_NOTES = ("for lack of time", "when its time ran out")
_STILL_IMPROVING_NOTE = "still improving"


def flag_cut_short(content: Content, path: Path) -> Content:
    """Version 1 showed that a baseline was cut short by the minutes that it needed, or only in its note."""
    for scores in _all_scores(content):
        is_noted = any(words in scores["note"] for words in _CUT_SHORT_NOTES)
        scores["cut_short"] = is_noted or bool(scores.get("minutes_needed"))
    return content


def flag_still_improving(content: Content, path: Path) -> Content:
    """Up to version 3, only its note said that a baseline had not converged."""
    for scores in _all_scores(content):
        scores["still_improving"] = _STILL_IMPROVING_NOTE in scores["note"]
    return content


def flag_still_improving_entry(content: Content, path: Path) -> Content:
    """Up to version 2, only its note said that a member of a library had not converged."""
    report = content["fitting"]
    report["still_improving"] = _STILL_IMPROVING_NOTE in report["note"]
    return content


def _all_scores(content: Content) -> Iterator[Content]:
    """Yield the scores of each baseline, and those of each of its labels."""
    for baseline in content.get("baselines", {}).values():
        yield baseline
        yield from baseline.get("labels", {}).values()
