"""The members that the default search has trained, and their best blend after each trial."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.limits import Limits
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.model.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.model.student import TEACHERS
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.fidelity import is_reduced
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.trial import Record

_SPARE_NETWORKS = 4  # that are kept beside the blend's, for a final fit under tighter limits
_SPARE_PER_PROMOTION = 2  # further ones for each place in the blend: a network, and its promotion


class Ensemble:
    """A search's member library, restored from its `folder` and its `records`.

    Networks with hashed or pretrained embeddings count in this blend, so that it can guide the search. They
    are provisional: a model holds only their promotions.

    Example::

        ensemble.library.add(trial.name, entry)
        record = ensemble.blend_with(Record(trial, entry.report.outcome, elapsed))
    """

    def __init__(
        self, problem: SearchProblem, data: TrainingData, folder: Path, records: Sequence[Record]
    ) -> None:
        self._problem = problem
        self.library = MemberLibrary(Validation(data, problem.folded), folder / SEARCH_FOLDER)
        self.library.adopt(self.library.folder, (record.trial.name for record in records))
        self.library.incumbent = records[-1].blend if records else ()
        # Another release may have encoded the data with other ids. Such members still count in the blend.
        self._outdated = {
            name
            for name, entry in self.library.entries.items()
            if not entry.report.is_provisional and not self.library.scores_as_stored(name)
        }

    def can_be_promoted(self, name: str) -> bool:
        """Tell whether the library still has this member, and any weights that it has fit the data."""
        return name in self.library.entries and name not in self._outdated

    def blend_with(self, record: Record) -> Record:
        """Blend the members anew, and return the record of the latest trial with the result."""
        problem = self._problem
        if problem.size > 1:
            blend = self.library.blend(problem.size, problem.limits)
        else:  # the blend will teach the model's one network, and so is held to no limit itself
            blend = self.library.blend(TEACHERS, Limits())
        weights = blend.weights if blend else {}
        self.library.incumbent = weights
        return replace(
            record,
            held_out_logloss=self.library.losses.get(record.trial.name),
            blend=weights,
            blend_logloss=blend.logloss if blend else None,
        )

    def prune(self) -> None:
        """Delete the members that are neither in the blend nor among the best of their kind."""
        library = self.library
        spare = _SPARE_NETWORKS
        if is_reduced(self._problem.data):
            spare += _SPARE_PER_PROMOTION * self._problem.size
        networks = library.ranked(NETWORK)
        deliverable = [name for name in networks if not library.entries[name].report.is_provisional]
        best = [*networks[:spare], *deliverable[:spare], *library.leaders(TREES), *library.leaders(LINEAR)]
        library.keep({*library.incumbent, *best})
