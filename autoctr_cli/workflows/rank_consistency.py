"""`autoctr rank-consistency`: measure how well cheap fidelities rank architectures."""

import contextlib
import logging
import math
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.config.commands import RankConsistencySettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.files import write_document
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.report.figures import plot_consistency, window_centres
from autoctr_cli.report.tables import write_table
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.studies.consistency import Findings, analyse, complete
from autoctr_cli.studies.design import MIN_ARCHITECTURES, StudyDesign, make_design
from autoctr_cli.studies.trials import Outcomes, run_trials
from autoctr_cli.training.data import Workbench
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder

log = logging.getLogger(__name__)

FORMAT = 1
_COMMAND = "rank-consistency"


@dataclass(frozen=True)
class ConsistencyResult:
    folder: Path
    findings: Findings
    planned: int  # architectures


def rank_consistency(settings: RankConsistencySettings, watch: Watcher = unwatched) -> ConsistencyResult:
    folder, blocks = run_folder(settings, _COMMAND), settings.blocks
    types, hardware = block_types(blocks.types), settings.hardware()
    bench = Workbench(settings.store(), types, hardware)
    if settings.resume:
        design = parse(StudyDesign, resumed_manifest(folder, _COMMAND, bench.store)["design"], str(folder))
    else:
        recipes = settings.recipes().fitted_to(bench.store.encoder)
        outline = StoredSpace.find(blocks, None, settings.dataset, bench).outline(blocks)
        design = make_design(settings.study, bench, recipes, outline, settings.seed)
    deadline = time.monotonic() + 60 * (settings.budget.minutes or math.inf)
    with (
        resumable_run(folder, _COMMAND, settings, bench.store, {"design": plain(design)}),
        contextlib.closing(settings.new_executor()) as executor,
    ):
        sizes = len(design.architectures), len(design.levels)
        log.info("Training %d architectures %d times each, in %s", *sizes, folder)
        outcomes = run_trials(folder, design, bench, settings.seed, executor, deadline, watch)
        if (finished := len(complete(design, outcomes))) < MIN_ARCHITECTURES:
            raise RunError(
                f"{finished} architectures have all their runs, and a ranking needs {MIN_ARCHITECTURES}. "
                f"Go on with: autoctr {_COMMAND} resume={shlex.quote(str(folder))} budget.minutes=null"
            )
        findings = analyse(design, outcomes, settings.seed)
        _write(folder, design, outcomes, findings)
    return ConsistencyResult(folder, findings, len(design.architectures))


def _write(folder: Path, design: StudyDesign, outcomes: Outcomes, findings: Findings) -> None:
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
