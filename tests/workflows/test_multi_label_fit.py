"""A multi-label model, from `fit` to its exports."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.model.model import Model
from autoctr_cli.search.journal import read_records

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

NAMES = ["click", "buy", "stars"]
OUTPUTS = ["probability", *(f"probability_{name}" for name in NAMES)]


@pytest.fixture(scope="module")
def later(funnel):
    return pd.read_csv(funnel / "later.csv")


def truths(rows):
    known = rows.stars.notna()
    return {"click": rows.click, "buy": rows.buy.fillna(0), "stars": (rows.stars >= 4)[known]}


def losses(rows, probabilities):
    found = pd.DataFrame(probabilities, rows.index)
    return {name: log_loss(truth, found[name][truth.index]) for name, truth in truths(rows).items()}


def records(rows):
    return json.loads(rows.to_json(orient="records"))


def test_each_label_is_learnt_scored_and_judged(funnel, funnel_model):
    metrics, test = (
        json.loads((funnel_model / "metrics.json").read_text()),
        pd.read_csv(funnel / "log.csv")[3600:],
    )
    expected = losses(test, autoctr_cli.load(funnel_model).predict_labels(test))
    assert list(metrics["labels"]) == NAMES
    baselines = json.loads((funnel_model / "baselines.json").read_text())["baselines"]
    assert set(baselines) == {"base_rate", "lightgbm", "logistic", "shared_bottom", "mmoe"}
    for name, own in metrics["labels"].items():
        assert own["test"]["logloss"] == pytest.approx(expected[name], abs=1e-5)
        assert own["test"]["normalised_entropy"] < 0.92
        scores = {baseline: each["labels"][name] for baseline, each in baselines.items()}
        baseline = min(scores, key=lambda baseline: scores[baseline]["valid"]["logloss"])
        assert own["verdict"]["baseline"] == baseline
        gap = expected[name] - scores[baseline]["test"]["logloss"]
        assert own["verdict"]["difference"]["mean"] == pytest.approx(gap, abs=1e-5)
    assert metrics["test"] == metrics["labels"]["click"]["test"]
    assert metrics["labels"]["buy"]["contradictions"] == 5


def test_the_terminal_has_a_line_for_each_label_and_the_page_a_section(funnel_model):
    printed = (funnel_model.parent / "funnel.txt").read_text()
    page = (funnel_model / "report.html").read_text()
    labels = json.loads((funnel_model / "metrics.json").read_text())["labels"]
    assert printed.count("Verdict:") == 1
    rows = [line.split() for line in printed.splitlines()[2 : 2 + len(NAMES)]]
    assert [(row[0], row[-1]) for row in rows] == [
        (name, labels[name]["verdict"]["result"]) for name in NAMES
    ]
    assert "buy is positive without click in 5 rows" in printed
    assert all(f"Label: {name}" in page for name in NAMES)
    assert "Rows that contradict this: 5" in page


def test_the_search_has_shared_bottom_and_mmoe_and_trees_for_each(funnel_model):
    trials = [record.trial for record in read_records(funnel_model / "search")]
    sharings = {each.architecture.sharing.describe() for each in trials}
    assert {"towers[32]", "experts[4x32] towers[32]"} <= sharings
    assert {each.label for each in trials if each.kind == "trees"} == {0, 1, 2}
    model = Model.load(funnel_model)
    assert model.label_weights.sum(0) == pytest.approx(1)
    for member, weights in zip(model.members, model.label_weights, strict=True):
        assert member.label is None or np.flatnonzero(weights).tolist() == [member.label]


def test_a_follower_is_never_likelier(funnel_model, later):
    found = autoctr_cli.load(funnel_model).predict_labels(later.assign(price=later.price * 3))
    assert (found["buy"] <= found["click"]).all()
    assert (found["buy"] / found["click"]).max() > 0.8


@pytest.mark.parametrize("name", ["p.csv", "p.parquet", "p.jsonl"])
def test_predict_writes_them_all(autoctr, funnel, funnel_model, later, name):
    autoctr(
        "predict", f"model={funnel_model}", f"input={funnel / 'later.csv'}", f"output={name}", "keep=[user]"
    )
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda x: pd.read_json(x, lines=True)}
    found, model = read[name[2:]](autoctr.folder / name), autoctr_cli.load(funnel_model)
    assert list(found) == ["user", *OUTPUTS]
    expected = np.column_stack([model.predict(later), *model.predict_labels(later).values()])
    assert found[OUTPUTS].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_evaluate_scores_each_on_its_known_rows(autoctr, funnel, funnel_model, later, read):
    autoctr("evaluate", f"model={funnel_model}", f"input={funnel / 'later.csv'}", "by=[item]", "out=all")
    found, expected = (
        read("all/metrics.json"),
        losses(later, autoctr_cli.load(funnel_model).predict_labels(later)),
    )
    assert {name: each["logloss"] for name, each in found["labels"].items()} == pytest.approx(
        expected, abs=1e-5
    )
    assert found["logloss"] == found["labels"]["click"]["logloss"]
    segments = pd.read_csv(autoctr.folder / "all/segments.csv").query("by == 'item'")
    assert segments.groupby("label").rows.sum().to_dict() == {n: len(x) for n, x in truths(later).items()}


def test_evaluate_takes_some_of_the_labels_or_other_names(autoctr, funnel_model, later, read):
    later.drop(columns="buy").to_csv(autoctr.folder / "some.csv", index=False)
    later.rename(columns={"stars": "rating"}).to_csv(autoctr.folder / "named.csv", index=False)
    model = f"model={funnel_model}"
    assert "no column 'buy'" in autoctr("evaluate", model, "input=some.csv", "out=some").err
    autoctr("evaluate", model, "input=some.csv", "dataset.label=stars", "out=one")
    autoctr("evaluate", model, "input=named.csv", "dataset.label=[click,buy,rating]", "out=named")
    some, one, named = (read(f"{run}/metrics.json")["labels"] for run in ("some", "one", "named"))
    assert (list(some), list(one)) == (["click", "stars"], ["stars"])
    assert some["stars"] == one["stars"] == named["stars"]
    assert "no column 'buy'" in autoctr.refusal("evaluate", model, "input=some.csv", "dataset.label=buy")
    assert "names 2 columns" in autoctr.refusal("evaluate", model, "input=some.csv", "dataset.label=[a,b]")


def test_compare_and_importance_take_one_label(autoctr, funnel, funnel_model, live_funnel_model):
    rows = f"input={funnel / 'later.csv'}", "dataset.label=stars"
    assert "stars" in autoctr("compare", f"models=[{funnel_model},{live_funnel_model}]", *rows).out
    printed = autoctr("importance", f"model={funnel_model}", *rows).out
    assert printed.index(" item ") < printed.index(" price ")


def test_rank_takes_a_weight_for_each(funnel_model, later):
    model, context = autoctr_cli.load(funnel_model), {"at": later["at"][0], "user": "u1"}
    candidates = records(later[["item", "price"]][:40])
    found = model.predict_labels([context | each for each in candidates])
    order, scores = model.rank(context, candidates, top=5, weights={"buy": 10, "stars": -1})
    expected = 10 * found["buy"] - found["stars"]
    assert (order.tolist(), scores) == (np.argsort(-expected)[:5].tolist(), pytest.approx(expected[order]))
    assert model.rank(context, candidates)[0].tolist() == np.argsort(-found["click"], kind="stable").tolist()
    assert [len(each) for each in model.rank(context, [], weights={"buy": 1})] == [0, 0]
    for weights in ({"by": 1}, {"buy": "1"}, {"buy": float("nan")}, [1, 2, 3], {}):
        with pytest.raises(autoctr_cli.UserError, match="weights"):
            model.rank(context, candidates, weights=weights)


def test_a_raw_graph_gives_them_all(autoctr, funnel_model, later):
    autoctr("export", f"model={funnel_model}", "format=onnx-raw", "output=m.onnx")
    session = open_session((autoctr.folder / "m.onnx").read_bytes())
    found = session.run(
        OUTPUTS[1:], {each.name: later[each.name].to_numpy() for each in session.get_inputs()}
    )
    assert [each.name for each in session.get_outputs()] == OUTPUTS
    assert np.array(found) == pytest.approx(
        np.array([*autoctr_cli.load(funnel_model).predict_labels(later).values()]), abs=1e-5
    )


def test_a_bundle_observes_them_all_as_evaluate_replays_them(autoctr, live_funnel_model, later, read):
    rows = later[:120]
    rows.to_csv(autoctr.folder / "rows.csv", index=False)
    autoctr("export", f"model={live_funnel_model}", "format=bundle", "output=bundle")
    autoctr("evaluate", f"model={live_funnel_model}", "input=rows.csv", "out=scores")
    bundle, model, found = runtime.load(autoctr.folder / "bundle"), autoctr_cli.load(live_funnel_model), []
    for row in records(rows):
        found.append({name: each[0] for name, each in bundle.predict_labels([row]).items()})
        bundle.observe([row])
    expected = {name: each["logloss"] for name, each in read("scores/metrics.json")["labels"].items()}
    assert losses(rows, found) == pytest.approx(expected, abs=1e-5)
    model.observe(rows)
    ours, theirs = bundle.predict_labels(records(later[120:])), model.predict_labels(later[120:])
    assert (bundle.labels, model.labels) == (NAMES, NAMES)
    assert pd.DataFrame(ours).to_numpy() == pytest.approx(pd.DataFrame(theirs).to_numpy(), abs=1e-5)
    with pytest.raises(autoctr_cli.UserError, match="no column 'stars'"):
        bundle.observe(records(rows.drop(columns="stars")))


# The old model is fed the turned outcomes too, so with a live memory it has made up most of the loss.
@pytest.mark.parametrize(("which", "share"), [("funnel_model", 0.5), ("live_funnel_model", 0.97)])
def test_update_learns_and_compares_each(autoctr, request, later, read, which, share):
    model = request.getfixturevalue(which)
    later.assign(stars=6 - later.stars).to_csv(autoctr.folder / "turned.csv", index=False)
    assert "Label: stars" in autoctr("update", f"model={model}", "input=turned.csv", "out=new").out
    found = read("new/update.json")["comparison"]["labels"]
    assert list(found) == NAMES
    assert found["stars"]["new"]["logloss"] < share * found["stars"]["old"]["logloss"]
    assert found["click"]["new"]["logloss"] < 1.05 * found["click"]["old"]["logloss"]


def test_update_goes_on_without_a_label_that_is_not_known_yet(autoctr, funnel_model, later, read):
    later.assign(stars=None).to_csv(autoctr.folder / "early.csv", index=False)
    assert (
        "lack a class of 'stars'"
        in autoctr("update", f"model={funnel_model}", "input=early.csv", "out=new").err
    )
    assert list(read("new/update.json")["comparison"]["labels"]) == NAMES[:2]
    assert Model.load(autoctr.folder / "new").calibrations[2] == Model.load(funnel_model).calibrations[2]


@pytest.mark.parametrize(
    "keys",
    [
        ["refit=true", "ensemble=2"],
        ["ensemble=1"],
        ["ensemble=2", "dataset.label=[stars,click]", "dataset.follows={}", "dataset.drop=[buy]"],
        [
            "ensemble=2",
            "dataset.label=click",
            "dataset.follows={}",
            "dataset.positive=null",
            "dataset.drop=[buy]",
        ],
    ],
    ids=["refit", "student", "other labels", "one label"],
)
def test_a_final_fit_starts_from_it(autoctr, funnel_model, later, keys):
    shutil.copytree(funnel_model, autoctr.folder / "old")
    autoctr("final-fit", "run=old", "baselines=none", "budget.minutes=600", *keys, "out=new")
    found, truth = autoctr_cli.load(autoctr.folder / "new").predict_labels(later), truths(later)
    for name, probabilities in found.items():
        own = truth[name]
        assert log_loss(own, probabilities[own.index]) < 0.95 * log_loss(own, [own.mean()] * len(own))


def test_a_searcher_of_architectures_and_the_named_baselines_have_them_all(autoctr, funnel_keys, short, read):
    autoctr("search", *funnel_keys, *short, "budget.trials=2", "out=search")
    assert "head of buy" in autoctr("draw", "run=search").out
    keys = ["workers=1", "trainer=paper", "trainer.max_epochs=1", "models=[mmoe,shared_bottom]", "out=deep"]
    assert "Label: stars" in autoctr("baselines", *funnel_keys, *keys).out
    assert list(read("deep/baselines.json")["baselines"]["mmoe"]["labels"]) == NAMES
    autoctr("report", "run=deep", "output=deep.html")
    assert "Label: stars" in (autoctr.folder / "deep.html").read_text()
