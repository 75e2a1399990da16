"""`autoctr rank-consistency`: measure how well cheap fidelities rank architectures."""

import logging
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.config.commands import RankConsistencySettings
from autoctr_cli.config.search import MIN_ARCHITECTURES
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import RunError
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.report.study_files import write_study
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.studies.consistency import Findings, analyse, complete
from autoctr_cli.studies.design import StudyDesign, make_design
from autoctr_cli.studies.trials import run_trials
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder
from autoctr_cli.workflows.setup import training_setup, with_split

log = logging.getLogger(__name__)

_COMMAND = "rank-consistency"


@dataclass(frozen=True)
class ConsistencyResult:
    """The findings of a study, which may have been cut short."""

    folder: Path
    findings: Findings
    planned: int  # architectures


def rank_consistency(settings: RankConsistencySettings) -> ConsistencyResult:
    """Run the `rank-consistency` command."""
    settings = with_split(settings)
    folder = run_folder(settings, _COMMAND)
    blocks = settings.blocks
    with training_setup(settings, blocks.types) as setup:
        data = replace(setup.data, types=block_types(blocks.types))
        if settings.resume:
            design = parse(StudyDesign, resumed_manifest(folder, _COMMAND, setup)["design"], str(folder))
        else:
            spec = StoredSpace.find(blocks, None, settings.dataset, data).spec(blocks)
            design = make_design(settings.study, data, setup.recipes, spec, settings.seed)
        with resumable_run(folder, _COMMAND, settings, setup, design=design):
            planned = len(design.architectures)
            log.info("Training %d architectures %d times each, in %s", planned, len(design.levels), folder)
            outcomes = run_trials(folder, design, data, setup.workers, settings.seed, settings.budget.seconds)
            finished = len(complete(design, outcomes))
            if finished < MIN_ARCHITECTURES:
                raise RunError(
                    f"{finished} architectures have all their runs, and a ranking needs {MIN_ARCHITECTURES}. "
                    f"Go on with: autoctr {_COMMAND} resume={shlex.quote(str(folder))} budget.minutes=null"
                )
            findings = analyse(design, outcomes, settings.seed)
            write_study(folder, design, outcomes, findings)
    return ConsistencyResult(folder, findings, planned)
