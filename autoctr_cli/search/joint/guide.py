"""Rank whole candidates with the paper's guider: their features, their blocks and their recipes."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.joint.mutations import bare, space_of
from autoctr_cli.search.joint.problem import JointProblem
from autoctr_cli.search.joint_journal import JointRecord
from autoctr_cli.search.searchers.guider import MIN_HISTORY, fit_guider

_MAX_HISTORY = 300


class Guide:
    """It learns from each network's own held-out logloss, since its gain depends on its turn."""

    def __init__(self, problem: JointProblem) -> None:
        self._problem = problem
        self._vectors: dict[Candidate, dict[object, float]] = {}

    def ranked(self, candidates: list[Candidate], networks: Sequence[JointRecord]) -> list[Candidate]:
        """The likeliest first. Equal ones keep their order."""
        if len(networks := networks[-_MAX_HISTORY:]) < MIN_HISTORY or len(candidates) < 2:
            return candidates
        known = [self._vector(record.trial.candidate) for record in networks]
        entries = list(dict.fromkeys(entry for vector in known for entry in vector))
        tried, new = (
            np.array([[vector.get(entry, 0.0) for entry in entries] for vector in vectors])
            for vectors in (known, map(self._vector, candidates))
        )
        scores = fit_guider(tried, np.array([record.held_out_logloss for record in networks])).scores(new)
        return [candidates[number] for number in np.argsort(-scores, kind="stable")]

    def _vector(self, candidate: Candidate) -> dict[object, float]:
        if candidate not in self._vectors:
            (architecture, recipe), space = candidate, space_of(self._problem, candidate)
            blocks = space.vector(bare(space, architecture))
            marks = [*architecture.features.parts(), *(("drop", name) for name in architecture.drop)]
            marks += architecture.sharing.describe().split()
            found: dict[object, float] = {("block", int(n)): float(blocks[n]) for n in np.flatnonzero(blocks)}
            found |= {("recipe", n): value for n, value in enumerate(self._problem.recipes.vector(recipe))}
            self._vectors[candidate] = found | dict.fromkeys(marks, 1.0)
        return self._vectors[candidate]
