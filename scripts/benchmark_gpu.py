"""Measure trials per hour on this machine's GPUs, beside the plain trainer on the first of them.

    python scripts/benchmark_gpu.py

A trial is one epoch of the paper's recipe on 2M synthetic rows, of which 80% are for training.
"""

import statistics
from contextlib import closing
from functools import partial

from plain_trainer import train_plainly
from speed_setup import ONE_EPOCH, criteo_data, new_parser, random_architectures, run_all

from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.executors.workers import Workers
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.training import Evaluator
from autoctr_cli.search.trial import Trial

SEARCH = 1500  # architectures, as in the paper


def main() -> None:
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
    data, hardware = criteo_data(options.out, options.rows), workers.hardware
    architectures = random_architectures(data, options.architectures)
    evaluate = Evaluator(data, hardware).evaluate
    trials = [partial(evaluate, Trial(n, "initial", a, ONE_EPOCH, n)) for n, a in enumerate(architectures)]
    plainly = [
        partial(train_plainly, data, hardware, Candidate(a, ONE_EPOCH), data.train_rows, 0)
        for a in architectures[: options.plain]
    ]
    with closing(LocalExecutor(1)) as alone:
        plain = run_all(alone, [plainly[0], *plainly])[0][1:]  # the first warms up
    with closing(workers.executor) as executor:
        run_all(executor, trials[:1] * executor.workers)
        outcomes, seconds = run_all(executor, trials[: len(plain)])
        each = run_all(executor, trials)[1] / len(trials)
    plain_seconds = sum(spent for _, spent in plain)
    for name, total, losses in (
        ("Plain", plain_seconds, [loss for loss, _ in plain]),
        (f"Ours, {executor.workers} workers", seconds, [outcome.valid_logloss for outcome in outcomes]),
    ):
        print(
            f"{name}: {3600 * len(plain) / total:,.0f} trials an hour, {plain_seconds / total:.1f}x, "
            f"median validation logloss {statistics.median(losses):.4f}"
        )
    print(f"{SEARCH:,} architectures, extrapolated from {len(trials)}: {SEARCH * each / 60:.0f} minutes")


if __name__ == "__main__":
    main()
