"""Measure trials per hour on this machine's GPUs, beside the plain trainer on the first of them.

    python scripts/benchmark_gpu.py

A trial is one epoch of the paper's recipe on 2M synthetic rows, of which 80% are for training.
"""

import statistics
from contextlib import closing
from functools import partial

from plain_trainer import train_plainly
from speed_setup import ONE_EPOCH, Timed, criteo_data, new_parser, random_architectures, run_all

from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.executors.workers import Workers
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.training import Evaluator
from autoctr_cli.search.trial import Trial

PAPER_ARCHITECTURES = 1500  # how many one of the paper's searches trains


def time_plain_trainer(
    data: TrainingData, hardware: Hardware, architectures: list[Architecture]
) -> list[Timed]:
    """Train the architectures one after another with the plain trainer, in a worker process."""
    tasks = [
        partial(train_plainly, data, hardware, Candidate(architecture, ONE_EPOCH), data.train_rows, 0)
        for architecture in architectures
    ]
    warm_up = tasks[0]
    with closing(LocalExecutor(1)) as executor:
        results, _ = run_all(executor, [warm_up, *tasks])
    return results[1:]


def print_speed(name: str, losses: list[float], seconds: float, plain_seconds: float) -> None:
    """Print one trainer's line, given each trial's validation logloss and the seconds of all the trials."""
    print(
        f"{name}: {3600 * len(losses) / seconds:,.0f} trials an hour, {plain_seconds / seconds:.1f}x, "
        f"median validation logloss {statistics.median(losses):.4f}"
    )


def main() -> None:
    """Time both trainers on the same architectures, and extrapolate to a whole search."""
    parser = new_parser(__doc__)
    parser.add_argument("--architectures", type=int, default=100)
    parser.add_argument("--plain", type=int, default=20, help="how many of them the plain trainer gets")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, help="by default as under workers=auto")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the script")
    options = parser.parse_args()
    try:
        workers = Workers(RunSettings(device=options.device, workers=options.workers or "auto"))
    except UserError as error:
        parser.error(str(error))

    data = criteo_data(options.out, options.rows)
    architectures = random_architectures(data, options.architectures)
    evaluate = Evaluator(data, workers.hardware).evaluate
    trials = [
        partial(evaluate, Trial(number, "initial", architecture, ONE_EPOCH, seed=number))
        for number, architecture in enumerate(architectures)
    ]
    plain = time_plain_trainer(data, workers.hardware, architectures[: options.plain])
    with closing(workers.executor) as executor:
        run_all(executor, trials[:1] * executor.workers)  # warms each worker up
        outcomes, our_seconds = run_all(executor, trials[: len(plain)])
        _, all_seconds = run_all(executor, trials)

    plain_seconds = sum(seconds for _, seconds in plain)
    our_losses = [outcome.valid_logloss for outcome in outcomes]
    print_speed("Plain", [loss for loss, _ in plain], plain_seconds, plain_seconds)
    print_speed(f"Ours, {executor.workers} workers", our_losses, our_seconds, plain_seconds)
    minutes = PAPER_ARCHITECTURES * all_seconds / len(trials) / 60
    print(f"{PAPER_ARCHITECTURES:,} architectures, extrapolated from {len(trials)}: {minutes:.0f} minutes")


if __name__ == "__main__":
    main()
