"""Tables and sentences about joined and derived features, and about how much the memory helps."""

from collections.abc import Sequence

from autoctr_cli.config.dataset import NEVER
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.families.exposure import exposures_in
from autoctr_cli.features.families.history import history_in
from autoctr_cli.features.families.rates import rates_in
from autoctr_cli.features.schema import key_name
from autoctr_cli.report.page import Table

MEMORY_TABLE_NOTE = (
    "The memory holds what earlier rows have shown, such as click counts and user histories. A live memory "
    "is updated while serving, and a frozen one is not. Each row above is the same small network, trained "
    "briefly, so compare the rows with each other and not with the model. The scores of a live memory hold "
    "only if outcomes are known within the refresh time and are fed back to the model."
)
_MICROSECONDS = 1e6  # in a second


def lag_text(microseconds: float) -> str:
    """Return the delay after which a live memory knows an outcome, such as `60 s`."""
    return f"{microseconds / _MICROSECONDS:g} s"


def derived_facts(encoder: Encoder) -> dict[str, str]:
    """Return a title and a description for each kind of joined or derived feature that the encoder has."""
    derived = encoder.derived
    links = [table.link for table in encoder.joins.tables]
    facts = {
        "Side tables": ", ".join(dict.fromkeys(link.describe() for link in links)),
        "Feature crosses": ", ".join(f"{cross.first} & {cross.second}" for cross in derived.crosses),
        "Sequences": ", ".join(f"{sequence.name} of {sequence.of}" for sequence in derived.sequences),
    }
    memory = derived.memory
    if memory:
        if memory.lag:
            kind = f"live, {lag_text(memory.lag)} delay"
            if memory.impression_lag:
                kind += f", {lag_text(memory.impression_lag)} for impressions"
        else:
            kind = "frozen" if memory.time else "out-of-fold"
        keys = dict.fromkeys(key_name(rates.key) for rates in rates_in(memory))
        if keys:
            facts[f"Memory ({kind})"] = f"past clicks counted by {', '.join(keys)}"
        history = history_in(memory)
        if history:
            rows = f"the last {history.length} clicks and {history.length} non-clicks"
            facts["User histories"] = f"{' and '.join(history.items)} of {rows} of each {history.user}"
        remembered = [
            feature.describe() for feature in (*exposures_in(memory), *memory.added) if feature.has_state
        ]
        facts["Other features of earlier rows" if keys else f"Memory ({kind})"] = "; ".join(remembered)
        stateless = [feature.describe() for feature in memory.added if not feature.has_state]
        facts["Features of the row alone"] = "; ".join(stateless)
    return {name: text for name, text in facts.items() if text}


def memory_table(scores: Sequence[MemoryScore]) -> Table:
    """Return the scores of one small network with no memory, a frozen memory and a live one."""
    names = {None: "none", NEVER: "frozen"}
    has_gauc = all(score.test_gauc is not None for score in scores)
    headings = ["memory", "valid logloss", "test logloss"]
    if has_gauc:
        headings.append("test GAUC")
    rows = []
    for score in scores:
        name = names.get(score.refresh, f"live, refresh={score.refresh}")
        row = [name, f"{score.valid_logloss:.4f}", f"{score.test_logloss:.4f}"]
        if has_gauc:
            row.append(f"{score.test_gauc:.4f}")
        rows.append(row)
    return Table(headings, rows)
