"""Run the searchers on a noisy formula over the real space, and print a table of what each finds.

    python scripts/synthetic_searchers.py --out runs/synthetic

Finished runs are kept in the folder, so the script can be rerun.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path

import joblib
import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import paper_blocks
from autoctr_cli.core.files import write_file
from autoctr_cli.core.seeds import stream
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.plan import InputSizes, make_plan
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.searchers.base import read_searcher
from autoctr_cli.search.trial import Trial

SEARCHERS = {
    **{name: {"kind": name} for name in ("random", "rl", "lanas", "lanas_plus", "evo")},
    "evo-regression": {"kind": "evo", "guider": "regression"},
    "evo-unguided": {"kind": "evo", "guider": "random"},
}
INITIAL_TRIALS = 100  # random architectures before the searcher takes over, as in the paper
WORKERS = 3  # as in the paper
SCALE_SAMPLES = 300  # random architectures from which an objective takes its mean and spread
TIMED_TRIALS = 100  # the last trials of a run, over which the searcher's seconds are averaged
NOISE = 0.5  # of the spread among random architectures, which is about what seeds do on Frappe
TYPES = block_types(paper_blocks())
CRITEO = InputSizes(13, (10_000,) * 26, 16)
RECIPE = Recipe()
# A search's record of each trial: its "true" score, the noisy score that was "seen", and its CPU "seconds".
Run = dict[str, list[float]]


def macs(architecture: Architecture) -> int:
    """Return an architecture's multiply-accumulates for one row of Criteo's shape."""
    return make_plan(architecture, TYPES, CRITEO, RECIPE).cost.macs


# Like a real search, this space prices each candidate, which is part of a searcher's time.
SPACE = Space(TYPES, KINDS, affordable=lambda architecture: macs(architecture) > 0)


class Objective:
    """A sum of random effects, drawn anew for each seed. Random architectures score 0 with a spread of 1.

    There is an effect for a type on its raw inputs, for a width at a depth, for a link between two
    types, for a path through three, and for a type that feeds the head. Repeats of one count ever less.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._effects: dict[tuple[object, ...], float] = {}
        sample = [self._raw(SPACE.sample(stream(seed, "scale", number))) for number in range(SCALE_SAMPLES)]
        self._mean = statistics.fmean(sample)
        self._spread = statistics.stdev(sample)

    def __call__(self, architecture: Architecture) -> float:
        """Return an architecture's true score, of which lower is better."""
        return (self._raw(architecture) - self._mean) / self._spread

    def _raw(self, architecture: Architecture) -> float:
        """Return the sum of an architecture's effects, before it is standardised."""
        blocks = architecture.blocks
        depths: list[int] = []
        terms: list[tuple[object, ...]] = []
        for position, block in enumerate(blocks):
            depths.append(1 + max((depths[source] for source in block.inputs), default=0))
            terms.append(("raw", block.type, block.raw))
            terms += [("width", value, min(depths[-1], 3)) for _, value in block.options]
            for source in (blocks[earlier] for earlier in block.inputs):
                terms.append(("link", source.type, block.type))
                terms += [("path", blocks[first].type, source.type, block.type) for first in source.inputs]
            if not any(position in later.inputs for later in blocks):
                terms.append(("head", block.type))
        # A term counts 1, and each repeat of it half as much as the one before.
        return sum(self._effect(term) * 2 * (1 - 0.5 ** terms.count(term)) for term in dict.fromkeys(terms))

    def _effect(self, term: tuple[object, ...]) -> float:
        if term not in self._effects:
            self._effects[term] = stream(self._seed, repr(term)).normal() * (0.5 if term[0] == "path" else 1)
        return self._effects[term]


def search(name: str, seed: int, trials: int, path: Path) -> None:
    """Run the searcher `name` on the seed's objective, and write its `Run` to `path` as JSON.

    Three trials are in flight, as in the paper, unless the searcher allows only one.
    """
    searcher_type, options = read_searcher(SEARCHERS[name])
    searcher = searcher_type(SPACE, options)
    objective = Objective(seed)
    pending: list[Trial] = []
    result: Run = {"true": [], "seen": [], "seconds": []}
    for number in range(trials):
        started = time.process_time()
        rng = stream(seed, "architecture", number)
        if number < INITIAL_TRIALS:
            trial = Trial(number, "initial", SPACE.sample(rng, searcher.taken(pending)), RECIPE, 0)
        else:
            trial = Trial(number, "search", searcher.ask(pending, rng), RECIPE, 0)
        pending.append(trial)
        result["true"].append(objective(trial.architecture))
        result["seen"].append(result["true"][-1] + NOISE * stream(seed, trial.architecture.key).normal())
        if len(pending) == (WORKERS if searcher.parallel else 1):
            ended = pending.pop(0)
            loss = 0.45 + 0.001 * result["seen"][ended.id]  # on the scale of a real logloss
            searcher.tell(ended, Outcome("ok", loss, 0.8, macs(ended.architecture)))
        result["seconds"].append(time.process_time() - started)
    write_file(path, json.dumps(result))


def score_of_best(run: Run) -> float:
    """Return the true score of the architecture that looked best to a search."""
    return run["true"][int(np.argmin(run["seen"]))]


def trials_to_reach(run: Run, target: float) -> float:
    """Return after how many trials a search saw a score as good as `target`, or infinity if it never did."""
    return next((count for count, seen in enumerate(run["seen"], 1) if seen <= target), np.inf)


def row(name: str, runs: list[Run], random_runs: list[Run]) -> list[str]:
    """Return the table's cells for one searcher, given its runs and random search's on the same seeds."""
    pairs = list(zip(runs, random_runs, strict=True))
    scores = [score_of_best(run) for run in runs]
    wins = sum(score_of_best(run) < score_of_best(random) for run, random in pairs)
    counts = [trials_to_reach(run, min(random["seen"])) for run, random in pairs]
    return [
        name,
        f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}",
        f"{wins} of {len(runs)}",
        f"{np.median(counts):.0f} ({min(counts):.0f} to {max(counts):.0f})".replace("inf", "never"),
        f"{np.mean([run['seconds'][-TIMED_TRIALS:] for run in runs]):.3f}",
    ]


def main() -> None:
    """Run the searches that are still missing, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/synthetic"))
    parser.add_argument("--trials", type=int, default=1500)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--searchers", nargs="+", choices=SEARCHERS, default=SEARCHERS)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    names = list(dict.fromkeys(("random", *options.searchers)))
    paths = {
        (name, seed): options.out / f"{name}-{options.trials}-{seed}.json"
        for name, seed in itertools.product(names, options.seeds)
    }
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        joblib.Parallel(options.jobs)(
            joblib.delayed(search)(*key, options.trials, path)
            for key, path in paths.items()
            if not path.exists()
        )
    runs = {name: [json.loads(paths[name, seed].read_text()) for seed in options.seeds] for name in names}
    header = [
        "Searcher",
        "True score of its best",
        "Beats random",
        "Trials to random's best",
        "CPU s a trial",
    ]
    lines = [header, ["---"] * len(header), *(row(name, runs[name], runs["random"]) for name in names)]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
