"""What is joined and derived, and what the memory is worth, for the terminal and the page alike."""

from collections.abc import Sequence

from autoctr_cli.config.dataset import NEVER
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.memory.design import key_name
from autoctr_cli.report.page import Table

PROBE = (
    "One small network, trained briefly with each kind of memory. Compare these with each other, not with "
    "the model. A live memory holds only if outcomes are known that soon, and are fed to the model."
)


def derived_facts(encoder: Encoder) -> dict[str, str]:
    derived, memory = encoder.derived, encoder.derived.memory
    facts = {
        "Side tables": ", ".join(f"{t.link.name} on {', '.join(t.link.keys)}" for t in encoder.joins.tables),
        "Crosses": ", ".join(f"{each.first} & {each.second}" for each in derived.crosses),
        "Sequences": ", ".join(f"{each.name} of {each.of}" for each in derived.sequences),
    }
    if memory:
        kind = (
            f"live, after {memory.lag / 1e6:g} s"
            if memory.lag
            else "frozen"
            if memory.time
            else "out-of-fold"
        )
        facts[f"Memory ({kind})"] = ", ".join(map(key_name, memory.keys))
        if kept := memory.histories:
            rows = f"the latest {kept.length} clicks and other rows of each {kept.user}"
            facts["Histories"] = f"{' and '.join(kept.columns)} of {rows}"
    return {name: text for name, text in facts.items() if text}


def memory_table(scores: Sequence[MemoryScore]) -> Table:
    names = {None: "none", NEVER: "frozen"}
    grouped = all(s.test_gauc is not None for s in scores)
    figures = ((s.valid_logloss, s.test_logloss, *[s.test_gauc] * grouped) for s in scores)
    rows = [
        (names.get(s.refresh, f"live, refresh={s.refresh}"), *(f"{x:.4f}" for x in each))
        for s, each in zip(scores, figures, strict=True)
    ]
    return Table(("memory", "valid logloss", "test logloss", *["test GAUC"] * grouped), rows)
