"""Several labels side by side, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence

from autoctr_cli.config.labels import Labels
from autoctr_cli.report.page import Table
from autoctr_cli.store.classes import LabelSummary


def label_counts(labels: Mapping[str, LabelSummary], splits: Sequence[str]) -> Table:
    """Of the rows in which each label is known."""
    heads = [f"{split} {what}" for split in splits for what in ("rows", "rate")]
    rows = [
        (
            name,
            *(
                x
                for s in map(each.splits.__getitem__, splits)
                for x in (f"{s.log_rows:,}", f"{s.click_rate:.2%}")
            ),
        )
        for name, each in labels.items()
    ]
    return Table(("label", *heads), rows)


def follows_sentences(labels: Labels, label: int, contradictions: int | None) -> list[str]:
    if (earlier := labels[label].follows) is None:
        return []
    name = labels[earlier].name
    return [
        f"It follows {name}: its probability is that of {name} times its own given that, in the model and in "
        f"the baselines. Rows that contradict this: {contradictions or 0:,}."
    ]
