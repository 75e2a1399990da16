"""Build the proposers of a search, under the names by which its schedule lists them."""

from autoctr_cli.features.catalogue import proposes_for_memory
from autoctr_cli.learners.base import LINEAR, TREES
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.proposers import mutations
from autoctr_cli.search.proposers.moves import NetworkMove, SingleLabelMove, WeightedMoves
from autoctr_cli.search.proposers.portfolio import (
    FirstNetwork,
    LastResort,
    OpeningPortfolio,
    Portfolio,
    RequiredBaselines,
)
from autoctr_cli.search.proposers.promotion import Promotion
from autoctr_cli.search.proposers.recipes import RecipeRefining, RecipeTuning
from autoctr_cli.search.proposers.searcher import ArchitectureSearch, FirstArchitecture, SearcherMove
from autoctr_cli.search.proposers.searching import MemberProposer, SearchProposer
from autoctr_cli.search.proposers.seeds import FreshSeed, LeaderRace
from autoctr_cli.search.proposers.selection import FeatureSelection, SelectedFeatures
from autoctr_cli.search.schedule import MOVE_WEIGHTS, SEARCHER_WEIGHT
from autoctr_cli.search.trial import PORTFOLIO, SEED

_MUTATIONS = {
    "key": mutations.change_keys,
    "cross": mutations.change_crosses,
    "half_life": mutations.change_half_lives,
    "history": mutations.change_history,
    "drop": mutations.change_dropped_columns,
    "embedding": mutations.change_embeddings,
    "block": mutations.change_block,
    "sharing": mutations.change_sharing,
    "recipe": mutations.change_recipe,
}


def search_proposers(problem: SearchProblem) -> dict[str, SearchProposer]:
    """Return new proposers for all the phases of `problem.schedule`."""
    if not problem.ensemble:
        (named,) = problem.searchers
        architectures = ArchitectureSearch(problem, named)
        return {
            "tune": RecipeTuning(),
            "searcher": architectures,
            "first architecture": FirstArchitecture(architectures),
            "refine": RecipeRefining(),
            "reseed": LeaderRace(),
        }
    weighted = [(move, MOVE_WEIGHTS[name]) for name, move in offered_moves(problem).items()]
    weighted += [(SearcherMove(problem, named), SEARCHER_WEIGHT) for named in problem.searchers]
    return {
        "tune": RecipeTuning(),
        "feature selection": FeatureSelection(),
        "first network": FirstNetwork(problem),
        "promotion": Promotion(),
        "selected features": SelectedFeatures(),
        "portfolio": OpeningPortfolio(problem),
        "required baselines": RequiredBaselines(problem),
        "moves": WeightedMoves(weighted),
        "last resort": LastResort(),
    }


def offered_moves(problem: SearchProblem) -> dict[str, MemberProposer]:
    """Return the built-in moves that the default search draws from, by name.

    These are the rest of the portfolio, fresh seeds, and those of `searcher.moves` that the other keys allow.
    """
    assert problem.ensemble
    names: list[str] = list(problem.ensemble.moves)
    if "block" in names:
        names.append("sharing")
    moves: dict[str, MemberProposer] = {PORTFOLIO: Portfolio(problem)}
    if problem.budget.reseed:
        moves[SEED] = FreshSeed()
    for name in names:
        if name in (TREES, LINEAR):
            moves[name] = SingleLabelMove(name)
        elif _is_allowed(name, problem):
            moves[name] = NetworkMove(name, _MUTATIONS[name])
    return moves


def _is_allowed(move: str, problem: SearchProblem) -> bool:
    features = problem.features
    base = problem.space.base
    is_warm = bool(problem.data.fidelity.warm)
    conditions = {
        "key": features.allows("counts") or any(map(proposes_for_memory, features.families)),
        "cross": features.allows("crosses") and not is_warm,  # no embeddings were pretrained for a new cross
        "half_life": features.allows("rates"),
        "history": features.allows("history"),
        "drop": not base,  # a base decides which columns are left out
        "sharing": len(problem.labels) > 1 and not (base and base.sharing),
        # A recipe that suits pretrained embeddings says little about the new ones of a promotion.
        "recipe": bool(problem.recipes.free and problem.budget.refine) and not is_warm,
    }
    return conditions.get(move, True)
