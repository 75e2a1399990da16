"""Any order of observe, retry, update, skip, swap and kill gives the memory of one clean pass."""

import contextlib
import functools
import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from autoctr_cli import runtime
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events
from autoctr_cli.features.identity.storage import LEDGER_FILE, load_ledger, save_ledger
from autoctr_cli.model.model import Model
from autoctr_cli.serving.runtime.storage import BundleContents, model_id, write_bundle
from autoctr_cli.serving.server.observations import ObservedLog
from autoctr_cli.serving.server.service import Service

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOG_ROWS, LATER_ROWS, STEPS = 1500, 300, 40
KINDS = {
    "live": ["dataset.time=at", "dataset.refresh=60s", "dataset.label=click", "dataset.drop=[buy]"],
    "frozen": ["dataset.time=at", "dataset.label=click", "dataset.drop=[buy]"],
    "untimed": ["dataset.split=random", "dataset.label=click", "dataset.drop=[buy,at]"],
    "funnel": [
        "dataset.time=at",
        "dataset.refresh=60s",
        "dataset.label=[click,buy]",
        "dataset.follows.buy=click",
    ],
}


@functools.cache
def impressions():
    """Return distinct impressions with their final outcomes. The last ones are not in the training log."""
    rng, count = np.random.default_rng(0), LOG_ROWS + LATER_ROWS
    item = rng.integers(12, size=count)
    click = rng.random(count) < 0.15 + item / 24
    return pd.DataFrame(
        {
            "at": (pd.Timestamp("2024-01-01") + pd.to_timedelta(20 * np.arange(count), "s")).astype(str),
            "user": np.char.add("u", rng.integers(30, size=count).astype(str)),
            "item": np.char.add("i", item.astype(str)),
            "price": rng.normal(size=count).round(3),
            "click": click.astype(int),
            "buy": pd.Series(click & (rng.random(count) < 0.4), dtype="Int64"),
        }
    )


@pytest.fixture(scope="module", params=KINDS)
def fitted(request, autoctr_in_new_folder, brief_fit):
    """A folder with a model and its bundle."""
    autoctr = autoctr_in_new_folder()
    folder = autoctr.folder
    impressions()[:LOG_ROWS].to_csv(folder / "log.csv", index=False)
    keys = ["dataset.user=user", "dataset.item=item", "features.memory=true", *KINDS[request.param]]
    autoctr(*brief_fit, "dataset=file", f"dataset.path={folder / 'log.csv'}", *keys, "out=model")
    autoctr("export", "model=model", "format=bundle", "output=bundle")
    return folder


@dataclass
class Delivery:
    """Some impressions as one file or request shows them. An outcome may not have come yet."""

    rows: pd.DataFrame

    @classmethod
    def draw(cls, rng):
        start = rng.integers(LOG_ROWS - 20, LOG_ROWS + LATER_ROWS - 40)
        rows = impressions().loc[
            rng.permutation(np.arange(start, start + 60))[:30].clip(max=LOG_ROWS + LATER_ROWS - 1)
        ]
        rows = rows[~rows.index.duplicated()].copy()
        rows.loc[rng.random(len(rows)) < 0.3, ["click", "buy"]] = 0, pd.NA
        rows.loc[rng.random(len(rows)) < 0.3, "buy"] = pd.NA
        # Every tenth impression has a twin, which is equal to it in every cell and always comes with it.
        twins = rows[(rows.index % 10 == 0) & (rows.index >= LOG_ROWS)]
        return cls(pd.concat([rows, twins.set_axis(-twins.index)]))

    def as_request(self, rng):
        """A client may send columns that the files lack."""
        rows = self.rows.assign(client="web") if rng.random() < 0.5 else self.rows
        return json.loads(rows.to_json(orient="records"))


def one_clean_pass(model, deliveries):
    """Tell the fit's memory of each impression once, with its latest outcomes. No ledger takes part."""
    if not deliveries:
        return model.memory
    rows = pd.concat([delivery.rows for delivery in deliveries])
    rows["buy"] = rows.buy.mask(rows.click == 0, 0)  # Without a click, it is known that nothing was bought.
    rows = rows.groupby(level=0).max()
    rows = rows[np.abs(rows.index) >= LOG_ROWS]
    encoder = model.encoder
    chunk = read_frame(rows, encoder.dialect, [*encoder.columns, *encoder.label_names])
    events = labelled_events(encoder, chunk, Outcomes(encoder.label_names, None, 1.0))
    return model.memory.with_pending(events).settle()


def assert_same(memory, expected, model):
    asked = impressions()[-200:].assign(at="2024-01-01 12:00:00")
    chunk = read_frame(asked, model.encoder.dialect, model.encoder.columns)
    events = model.encoder.events(chunk, needs_times=False)
    looked_up, wanted = (
        memory.look_up(events.values, events.times),
        expected.look_up(events.values, events.times),
    )
    np.testing.assert_allclose(looked_up.numbers, wanted.numbers, atol=1e-4)
    np.testing.assert_array_equal(looked_up.ids, wanted.ids)


class Deployment:
    """A chain of updated models, and a server that has one of them."""

    def __init__(self, autoctr, fitted):
        self.autoctr, self.graph = autoctr, (fitted / "bundle/graph.onnx").read_bytes()
        self.models = [(fitted / "model", fitted / "bundle", [])]  # each with the deliveries that it holds
        self.serving, self.acknowledged, self.log = 0, [], autoctr.folder / "log"
        self.start()

    def start(self):
        self.observations = ObservedLog(self.log, 10**9)
        self.service = Service(
            self.log, lambda _: runtime.load(self.models[self.serving][1]), self.observations
        )

    def observe(self, delivery, request, key):
        self.service.observe(request, key)
        self.acknowledged.append(delivery)

    def update(self, deliveries):
        """Each delivery is a file of its own."""
        previous, _, held = self.models[-1]
        folder = self.autoctr.folder / f"night-{len(list(self.autoctr.folder.glob('night-*')))}"
        (folder / "input").mkdir(parents=True)
        for number, delivery in enumerate(deliveries):
            delivery.rows.to_csv(folder / f"input/{number}.csv", index=False)
        keys = f"model={previous}", f"input={folder / 'input'}", "train=false", f"out={folder / 'model'}"
        result = self.autoctr.attempt("update", *keys)
        if result.status:
            assert "already counted" in " ".join(result.err.split())
            self.models[-1][2].extend(deliveries)
            return
        model, name = Model.load(folder / "model"), model_id(folder / "model/model.json")
        write_bundle(
            folder / "bundle", BundleContents(name, model.encoder, model.memory, model.ledger, self.graph)
        )
        self.models.append((folder / "model", folder / "bundle", [*held, *deliveries]))

    def swap(self, number):
        self.serving = number
        self.service.reload()

    def kill(self):
        """Go on from the files as they are now, which nothing has closed."""
        remains = shutil.copytree(self.log, self.log.with_name(f"{self.log.name}-"))
        self.observations.close()
        self.log = remains
        self.start()


def test_any_order_gives_the_memory_of_one_clean_pass(autoctr, fitted):
    rng = np.random.default_rng(list(fitted.name.encode()))  # Each kind of model gets an order of its own.
    base = Model.load(fitted / "model")
    deployment, sent, drawn = Deployment(autoctr, fitted), [], [Delivery.draw(rng)]
    steps = ["observe", "observe", "observe", "retry", "update", "skip", "swap", "kill"] * (STEPS // 8)
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: deployment.observations.close())
        for step in rng.permutation(steps):
            if step == "observe" or (step == "retry" and not sent):
                drawn.append(Delivery.draw(rng))
                sent.append((drawn[-1], drawn[-1].as_request(rng), rng.choice([None, f"key-{len(sent)}"])))
                deployment.observe(*sent[-1])
            elif step == "retry":
                deployment.observe(*sent[rng.integers(len(sent))])
            elif step == "update":
                deployment.update([*drawn[-3:], Delivery.draw(rng)])
                folder, _, held = deployment.models[-1]
                assert_same(Model.load(folder).memory, one_clean_pass(base, held), base)
            elif step == "skip":  # No update will ever get the rows so far.
                drawn = [Delivery.draw(rng)]
            elif step == "swap":  # It is mostly to the newest model, and sometimes back.
                deployment.swap(min(rng.integers(2 * len(deployment.models)), len(deployment.models) - 1))
            else:
                deployment.kill()
            expected = one_clean_pass(
                base, [*deployment.models[deployment.serving][2], *deployment.acknowledged]
            )
            assert_same(deployment.service.bundle.memory, expected, base)


@pytest.mark.parametrize("others", [[], ["event"]])
def test_a_retry_with_only_the_needed_columns_adds_nothing_after_a_restart(autoctr, fitted, others):
    deployment = Deployment(autoctr, fitted)
    rows = impressions()[LOG_ROWS:].assign(event=range(LATER_ROWS))
    rows = json.loads(rows[[*deployment.service.bundle.labelled.needed, *others]].to_json(orient="records"))
    requests = rows[:10], rows[10:20]
    assert [deployment.service.observe(request, None) for request in requests] == [10, 10]
    deployment.kill()
    with contextlib.closing(deployment.observations):
        assert [deployment.service.observe(request, None) for request in requests] == [0, 0]


@pytest.mark.parametrize("others", [[], ["event"]])
def test_rows_with_only_the_needed_columns_count_once_after_a_skipped_night(autoctr, fitted, others):
    deployment = Deployment(autoctr, fitted)
    later = impressions()[LOG_ROWS:].assign(event=range(LATER_ROWS))
    nights = [Delivery(later[start : start + 100]) for start in (0, 100, 200)]
    columns = [*deployment.service.bundle.labelled.needed, *others]
    with contextlib.closing(deployment.observations):
        for night in nights:
            rows = json.loads(night.rows[columns].to_json(orient="records"))
            for request in (rows[:60], rows[60:], rows[60:]):
                deployment.service.observe(request, None)
            if night is not nights[1]:
                deployment.update([night])
                deployment.swap(-1)
        base = Model.load(fitted / "model")
        assert_same(deployment.service.bundle.memory, one_clean_pass(base, nights), base)


def test_a_log_longer_than_the_horizon_is_not_counted_again_at_a_swap(autoctr, fitted):
    folder = shutil.copytree(fitted, autoctr.folder / "small")
    ledger = load_ledger(folder / "model" / LEDGER_FILE)
    save_ledger(folder / "model" / LEDGER_FILE, replace(ledger, scheme=replace(ledger.scheme, horizon=100)))
    deployment = Deployment(autoctr, folder)
    nights = [Delivery(impressions()[start : start + 100]) for start in LOG_ROWS + np.arange(0, 300, 100)]
    with contextlib.closing(deployment.observations):
        for night in nights:
            deployment.service.observe(json.loads(night.rows.to_json(orient="records")), None)
            deployment.update([night])
        deployment.swap(-1)
        base = Model.load(fitted / "model")
        assert_same(deployment.service.bundle.memory, one_clean_pass(base, nights), base)
