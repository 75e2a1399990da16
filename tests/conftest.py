"""The command line in this process, and one small click log, search and model that tests share."""

import contextlib
import gc
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from made_up_machine import calibrate_made_up_machine
from scipy.special import expit

from autoctr_cli.cli import reproduce
from autoctr_cli.cli.main import run
from autoctr_cli.executors import workers
from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.nn import measure
from autoctr_cli.report import charts

pytest_plugins = [
    f"fixtures.{path.stem}" for path in sorted(Path(__file__).with_name("fixtures").glob("*.py"))
]
collect_ignore = ["fixtures"]  # or the search for doctests would import each of them a second time


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all of torch's objects
    gc.set_threshold(50_000)


def pytest_fixture_setup(fixturedef):
    # A process that takes over tests of a module which it has left sets up that module's fixtures again.
    is_at_risk = fixturedef.scope == "module" and "shared" in fixturedef.argnames
    assert not is_at_risk, f"{fixturedef.argname} may write a shared folder twice. Give it scope='session'."


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


class Autoctr:
    """Runs commands from `folder`. An exception that would be a traceback fails the test.

    Without `whole_pages`, a search or a fit renders no chart and spells no command line on its page, which
    would take longer than its training. `report` and the studies always do.
    """

    def __init__(self, folder, whole_pages=False):
        self.folder = folder
        self.calibrate_cost_model = calibrate_made_up_machine  # timing the machine would slow every test
        self.catboost = False  # whether it counts as installed
        self.whole_pages = whole_pages

    def attempt(self, *arguments):
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            patch.setattr(workers, "LocalExecutor", InProcessExecutor)  # which spares the start of a worker
            patch.setattr(workers, "calibrate_cost_model", self.calibrate_cost_model)
            patch.setattr("autoctr_cli.search.baselines.has_catboost", lambda: self.catboost)
            patch.setattr(measure, "_ROW_RUNS", 1)
            patch.setattr(measure, "_BATCH_RUNS", 1)
            if not self.whole_pages and arguments[:1] in [("search",), ("fit",), ("final-fit",)]:
                patch.setattr(charts, "_svg", lambda _: "<svg/>")
                patch.setattr(reproduce, "format_command", lambda name, _: (f"autoctr {name}", []))
            try:
                return Result(run(arguments), out.getvalue(), err.getvalue())
            finally:
                torch.set_flush_denormal(False)  # training sets it for the whole process

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.status == 0, result.err
        return result

    def refusal(self, *arguments):
        """The message of a command that has to end as a user's mistake."""
        result = self.attempt(*arguments)
        assert (result.status, result.out) == (2, ""), result.err
        return result.err[result.err.index("Error: ") :]


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        yield


@pytest.fixture
def autoctr(tmp_path):
    return Autoctr(tmp_path)


@pytest.fixture(scope="session")
def autoctr_in_new_folder(tmp_path_factory):
    """Makes what `autoctr` is, for a fixture that outlives one test and may be set up more than once."""
    return lambda: Autoctr(tmp_path_factory.mktemp("fixture"))


@pytest.fixture(scope="session")
def in_process():
    return InProcessExecutor


@pytest.fixture(scope="session")
def write_clicks():
    """Writes train.csv, valid.csv and test.csv, always the same, and returns the overrides for them."""

    def write(folder):
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        users, sites = rng.normal(size=40), 1.5 * rng.normal(size=6)
        for split, rows in (("train", 1000), ("valid", 400), ("test", 400)):
            user, site, price = rng.integers(40, size=rows), rng.integers(6, size=rows), rng.normal(size=rows)
            table = {
                "clicked": (rng.random(rows) < expit(users[user] + sites[site] + price - 0.5)).astype(int),
                "user": np.char.add("u", user.astype(str)),
                "site": np.char.add("s", site.astype(str)),
                "price": np.where(rng.random(rows) < 0.05, np.nan, price.round(3)),
            }
            pd.DataFrame(table).to_csv(folder / f"{split}.csv", index=False)
        return [
            "dataset=file",
            "dataset.label=clicked",
            f"dataset.path={folder / 'train.csv'}",
            f"dataset.valid_path={folder / 'valid.csv'}",
            f"dataset.test_path={folder / 'test.csv'}",
        ]

    return write


@pytest.fixture(scope="session")
def quick():
    """Overrides for short, repeatable training with far more time than any machine needs."""
    return ["workers=1", "device=cpu", "precision=fp32", "trainer.max_epochs=2", "budget.minutes=600"]


@pytest.fixture(scope="session")
def small_search(quick):
    return [*quick, "searcher=evo", "budget.trials=5", "blocks.types.mlp.units=[32,64]"]


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Where the session's fixtures run. Tests only read from its folder."""
    return Autoctr(tmp_path_factory.mktemp("session"), whole_pages=True)


@pytest.fixture(scope="session")
def clicks(shared, write_clicks):
    return write_clicks(shared.folder / "data")


@pytest.fixture(scope="session")
def searched(shared, clicks, small_search):
    shared("search", *clicks, *small_search, "out=search")
    return shared.folder / "search"


@pytest.fixture(scope="session")
def small_final_fit():
    return ["device=cpu", "budget.minutes=600", "ensemble=2", "baselines=none"]


@pytest.fixture(scope="session")
def model(shared, searched, small_final_fit):
    shared("final-fit", f"run={searched}", *small_final_fit, "out=model")
    return shared.folder / "model"


@pytest.fixture(scope="session")
def journal():
    """A run's journal lines without their timings: those of one file, or of all."""

    def read(folder, name="*.jsonl"):
        lines = [line for path in sorted(folder.glob(name)) for line in path.read_text().splitlines()]
        return [{k: v for k, v in json.loads(x).items() if k not in ("seconds", "elapsed")} for x in lines]

    return read
