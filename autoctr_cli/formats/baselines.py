"""The migrations of `baselines.json`."""

from pathlib import Path

from autoctr_cli.formats.format import Content

_CUT_SHORT_NOTES = ("for lack of time", "when its time ran out")


def flag_cut_short(content: Content, path: Path) -> Content:
    """Version 1 showed that a baseline was cut short by the minutes that it needed, or only in its note."""
    for baseline in content.get("baselines", {}).values():
        for scores in (baseline, *baseline.get("labels", {}).values()):
            is_noted = any(words in scores["note"] for words in _CUT_SHORT_NOTES)
            scores["cut_short"] = is_noted or bool(scores.get("minutes_needed"))
    return content
