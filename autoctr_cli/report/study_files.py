"""The tables and plots that a rank-consistency study leaves in its folder."""

from pathlib import Path

from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_document
from autoctr_cli.report.figures import plot_consistency, window_centres
from autoctr_cli.report.tables import write_table
from autoctr_cli.studies.consistency import Findings
from autoctr_cli.studies.design import StudyDesign
from autoctr_cli.studies.trials import Outcomes

FORMAT = 1


def write_study(folder: Path, design: StudyDesign, outcomes: Outcomes, findings: Findings) -> None:
    write_document(folder / "consistency.json", FORMAT, plain(findings))
    overall, windows, top = (list[dict[str, object]]() for _ in range(3))
    for each in (*findings.fidelities, findings.ceiling):
        level = {"strategy": each.strategy, "rows": each.rows}
        overall.append(level | {"seconds": each.seconds, "tau": each.tau, "low": each.low, "high": each.high})
        centres = zip(window_centres(findings), each.windows, strict=True)
        windows += [level | {"middle_rank": rank, "tau": tau} for rank, tau in centres]
        top += [level | {"k": k, "ndcg": score} for k, score in enumerate(each.ndcg, 1)]
    losses: list[dict[str, object]] = [
        {
            "architecture": design.architectures[number].describe(),
            "strategy": design.levels[level].strategy,
            "rows": design.levels[level].rows,
            "valid_logloss": outcome.valid_logloss,
        }
        for (number, level), outcome in sorted(outcomes.items())
    ]
    for name, rows in {"global": overall, "windows": windows, "ndcg": top, "losses": losses}.items():
        write_table(folder / f"{name}.csv", rows)
    plot_consistency(folder, findings)
