"""A model of requests and its bundle: what a score may depend on, and the two passes."""

import json

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
import torch
from fixtures.requests import request_log
from fixtures.servers import threaded
from scipy.special import expit, logit

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder, RequestColumn
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.model import scoring
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.plan import Candidate, make_plan
from autoctr_cli.nn.view import FeatureView

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of a stale memory, and of made-up values

LOG = request_log(40, seed=1)
CONTEXT = {"time": LOG.time[0], "user": "u3"}
SIZE = 8  # of the largest requests in training
ROUNDING = 1e-5
UNITS = (("units", 16),)
LAYER = Block("mlp", ("dense", "sparse"), (), UNITS)
FUNNEL = Encoder(  # its main label follows the other, and it reads the time only to tell requests apart
    Dialect("buy", other_labels=("click",)),
    (Label("buy", follows=1), Label("click")),
    (NumericColumn("price", "quantile", tuple(np.linspace(-3, 3, 63)), -4, 4),),
    (Vocabulary("item", pa.array([f"i{number}" for number in range(30)]), np.full(30, 100)),),
    request=RequestColumn("request_id", SIZE, "time"),
    position=PositionEffect("position", (1.0, 2.0, 5.0), ((0.5, 0.9), (0.0, 0.1), (-0.3, -0.8))),
)


def save_funnel(folder, blocks):
    """Save a model of one network whose random weights are so large that every one of them matters."""
    torch.manual_seed(0)
    candidate = Candidate(Architecture(blocks), Recipe())
    features = FeatureView(FUNNEL, candidate.recipe).features
    network = Network(make_plan(candidate.architecture, buildable_types({}), features, candidate.recipe))
    with torch.no_grad():
        for weights in (network.table, *network.parameters()):
            weights.normal_(std=0.3)
    member = NetworkMember(candidate, network, FUNNEL)
    alone = Calibration(1.2, 0.4) if member.looks_across else None
    Model(FUNNEL, [member.dump()], {}, [Calibration(0.8, -0.5, alone), Calibration(0.9, -1, alone)]).save(
        folder
    )


@pytest.fixture(scope="session")
def folders(shared, request_model, tmp_path_factory):
    """A folder with two models and their bundles: `fitted`, which has a live memory, and `funnel`."""
    autoctr = type(shared)(tmp_path_factory.mktemp("requests"))
    fitted = Model.load(request_model)
    assert fitted.looks_across
    fitted.negative_rate = 0.5
    fitted.calibrations = [Calibration(0.9, 0.2, alone=Calibration(1.1, -0.3))]
    fitted.save(autoctr.folder / "fitted")
    across = (Block("context", (), (0,), UNITS), Block("request_attention", (), (0,), UNITS))
    save_funnel(autoctr.folder / "funnel", (LAYER, *across))
    for name in ("fitted", "funnel"):
        autoctr("export", f"model={name}", "format=bundle", f"output={name}-bundle")
    return autoctr.folder


@pytest.fixture(scope="module")
def opened(folders):
    models = {name: autoctr_cli.load(folders / name) for name in ("fitted", "funnel")}
    return models | {f"{name}-bundle": runtime.load(folders / f"{name}-bundle") for name in models}


@pytest.fixture(params=["fitted", "fitted-bundle", "funnel", "funnel-bundle"])
def scorer(opened, request):
    return opened[request.param]


def predict(scorer, frame):
    return scorer.predict(frame.to_dict("records"))


def row_wise(scorer, frame):
    return predict(scorer, frame.drop(columns="request_id"))


def candidates(count, seed=0):
    """Candidates of which many are equal."""
    rng = np.random.default_rng(seed)
    prices = rng.normal(size=count).round(1).tolist()
    return [{"item": f"i{rng.integers(30)}", "price": price} for price in prices]


def scores_in_place(scorer, rows, **arguments):
    order, scores = scorer.rank(CONTEXT, rows, **arguments)
    assert (np.diff(scores) <= 0).all()
    return scores[np.argsort(order)]


@pytest.mark.parametrize("seed", range(3))
def test_shuffling_the_rows_or_changing_their_labels_changes_no_score(scorer, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(LOG))
    changed = LOG.iloc[order].assign(click=rng.integers(2, size=len(LOG)))
    np.testing.assert_allclose(predict(scorer, changed), predict(scorer, LOG)[order], atol=ROUNDING)


def test_a_score_depends_on_its_own_request_and_on_no_other(scorer):
    one_by_one = [predict(scorer, request) for _, request in LOG.groupby("request_id", sort=False)]
    np.testing.assert_allclose(predict(scorer, LOG), np.concatenate(one_by_one), atol=ROUNDING)
    assert np.abs(predict(scorer, LOG) - row_wise(scorer, LOG)).max() > 0.01


@pytest.mark.parametrize("ids", ["", None, "NULL", np.arange(len(LOG))], ids=["empty", "none", "null", "own"])
def test_a_lone_row_and_an_empty_id_get_the_row_wise_probability(scorer, ids):
    expected = row_wise(scorer, LOG)
    np.testing.assert_allclose(predict(scorer, LOG.assign(request_id=ids)), expected, atol=ROUNDING)
    np.testing.assert_allclose(predict(scorer, LOG[:1]), expected[:1], atol=ROUNDING)
    _, only_candidate = scorer.rank({}, LOG[:1].to_dict("records"))
    np.testing.assert_allclose(
        only_candidate, row_wise(scorer, LOG[:1].drop(columns="position")), atol=ROUNDING
    )


def test_an_id_that_recurs_days_later_is_another_request(scorer):
    later = LOG.assign(time=(pd.to_datetime(LOG.time) + pd.Timedelta(days=3)).astype(str), price=-LOG.price)
    apart = np.concatenate([predict(scorer, LOG), predict(scorer, later)])
    np.testing.assert_allclose(predict(scorer, pd.concat([LOG, later])), apart, atol=ROUNDING)


@pytest.mark.parametrize("kind", ["model", "bundle"])
def test_rows_logged_after_their_request_began_do_not_see_its_outcomes(folders, kind):
    scorer = (
        autoctr_cli.load(folders / "fitted") if kind == "model" else runtime.load(folders / "fitted-bundle")
    )
    request = LOG[LOG.request_id == LOG.request_id[0]]
    times = pd.to_datetime(request.time) + pd.to_timedelta(request.position - 1, "min")
    spread = request.assign(time=times.astype(str))
    scorer.observe(request.assign(click=1).to_dict("records"))
    np.testing.assert_allclose(predict(scorer, spread), predict(scorer, request), atol=ROUNDING)
    rankings = [scorer.rank({}, rows.to_dict("records"))[1] for rows in (spread, request)]
    np.testing.assert_allclose(*rankings, atol=ROUNDING)


def test_predict_adds_the_position_and_rank_ignores_it_and_the_id(scorer):
    request = LOG[LOG.request_id == LOG.request_id[LOG.position.idxmax()]]
    relevance = predict(scorer, request.assign(position=None))
    misleading = request.assign(request_id=range(len(request)), position="top").to_dict("records")
    np.testing.assert_allclose(scores_in_place(scorer, misleading), relevance, atol=ROUNDING)
    if scorer.labels == ["buy", "click"]:
        terms = np.select([request.position < 2, request.position < 5], [0.9, 0.1], -0.8)
        clicks = scorer.predict_labels(request.drop(columns="position").to_dict("records"))["click"]
        as_shown = scorer.predict_labels(request.to_dict("records"))["click"]
        np.testing.assert_allclose(as_shown, expit(logit(clicks) + terms), atol=ROUNDING)


@pytest.mark.parametrize("name", ["fitted", "funnel"])
def test_a_model_and_its_bundle_agree(opened, name):
    model = opened[name]
    bundle = opened[f"{name}-bundle"]
    rows = LOG.assign(request_id=LOG.request_id.where(LOG.index % 7 > 0)).to_dict("records")
    rows += [CONTEXT | row | {"request_id": "large", "position": 2} for row in candidates(300)]
    for label, probabilities in model.predict_labels(rows).items():
        np.testing.assert_allclose(bundle.predict_labels(rows)[label], probabilities, atol=ROUNDING)
    for weights in (None, dict.fromkeys(model.labels, 2)):
        scores = [scores_in_place(scorer, candidates(300), weights=weights) for scorer in (model, bundle)]
        np.testing.assert_allclose(*scores, atol=ROUNDING)


@pytest.mark.parametrize("name", ["funnel", "funnel-bundle"])
@pytest.mark.parametrize("weights", [None, {"click": 1}, {"buy": 3, "click": -1}, {"click": -1}])
def test_the_best_rows_are_scored_together_and_the_rest_follow_in_their_row_wise_order(opened, name, weights):
    scorer = opened[name]
    rows = [{"item": f"i{number % 30}", "price": number / 100 - 1} for number in range(200)]
    by_label = scorer.predict_labels(rows)
    merits = sum(weight * by_label[label] for label, weight in (weights or {"buy": 1}).items())
    best_first = np.argsort(-merits)
    shortlist = best_first[:SIZE]
    order, scores = scorer.rank(CONTEXT, rows, weights=weights)
    listed_order, listed_scores = scorer.rank(CONTEXT, [rows[row] for row in shortlist], weights=weights)
    assert order.tolist() == [*shortlist[listed_order], *best_first[SIZE:]]
    np.testing.assert_allclose(scores[:SIZE], listed_scores, atol=ROUNDING)
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("count", [5, 60, 10_000])
def test_equal_candidates_get_equal_scores_in_any_order(scorer, count):
    rows = candidates(count)
    rows += [
        rows[scorer.rank(CONTEXT, rows, top=SIZE - 1)[0][-1]]
    ] * 3  # more than the shortlist has room for
    scores = scores_in_place(scorer, rows)
    by_content = pd.DataFrame(rows).assign(score=scores).groupby(["item", "price"]).score
    assert (by_content.nunique() == 1).all()
    order = np.random.default_rng(count).permutation(len(rows))
    assert scores_in_place(scorer, [rows[row] for row in order]).tolist() == scores[order].tolist()
    with_id = [CONTEXT | row | {"request_id": 7} for row in rows]
    best = np.argsort(-scores)[:SIZE]
    np.testing.assert_allclose(scorer.predict(with_id)[best], scores[best], atol=ROUNDING)


def test_predict_moves_the_rows_that_miss_the_shortlist_as_far_as_the_shortlist(opened):
    scorer = opened["fitted"]
    rows = [CONTEXT | {"item": f"i{number % 30}", "price": number / 100 - 1} for number in range(200)]
    row_wise = logit(scorer.predict(rows))
    moves = logit(scorer.predict([row | {"request_id": 7} for row in rows])) - row_wise
    best_first = np.argsort(-row_wise)
    np.testing.assert_allclose(moves[best_first[SIZE:]], moves[best_first[:SIZE]].mean(), atol=1e-4)


def test_a_table_that_is_scored_in_pieces_keeps_its_requests_whole(opened, monkeypatch):
    shuffled = LOG.sample(frac=1, random_state=0)
    whole = opened["fitted"].predict(shuffled)
    for module in ("predictor", "whole_requests"):
        monkeypatch.setattr(f"autoctr_cli.model.{module}.PIECE_ROWS", 30)
    np.testing.assert_allclose(opened["fitted"].predict(shuffled), whole, atol=ROUNDING)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", 1000)
    monkeypatch.setattr("autoctr_cli.data.io.text._CHUNK_ROWS", 10)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_command_keeps_requests_whole_across_chunks_and_files(
    autoctr, folders, opened, small_chunks, is_shuffled
):
    log = LOG.sample(frac=1, random_state=0) if is_shuffled else LOG
    log = log.assign(line=range(len(log)), click=1 - log.click)
    unplaced = log[:9].drop(columns=["request_id", "position"])
    for name, part in {"a": log[:101], "b": log[101:].rename(columns=str.upper), "c": unplaced}.items():
        part.to_csv(autoctr.folder / f"part-{name}.csv", index=False)
    with (autoctr.folder / "part-a.csv").open("a") as file:
        file.write("," * (log.shape[1] - 1) + "\n")
    result = autoctr(
        "predict", f"model={folders / 'fitted'}", "input=part-*.csv", "output=p.csv", "keep=[line,Request_Id]"
    )
    written = pd.read_csv(autoctr.folder / "p.csv").dropna(subset="line")
    assert result.err.count("only empty cells") == 1
    assert written.line.tolist() == [*log.line, *unplaced.line]
    assert written.Request_Id[: len(log)].tolist() == log.request_id.tolist()
    expected = np.concatenate([opened["fitted"].predict(frame) for frame in (log, unplaced)])
    np.testing.assert_allclose(written.probability, expected, atol=ROUNDING)


def test_a_replay_shows_a_request_none_of_its_own_labels(autoctr, folders, small_chunks, monkeypatch):
    def replayed(log):
        """Return the probabilities that `evaluate` judges, by the rows' index."""
        parts = []

        def recorded(*arguments):
            parts.append(scored(*arguments))
            return parts[-1]

        log.to_csv(autoctr.folder / "new.csv", index=False)
        with monkeypatch.context() as patch:
            patch.setattr(scoring, "_scored", recorded)
            autoctr("evaluate", f"model={folders / 'fitted'}", "input=new.csv")
        return pd.Series(np.concatenate([part.probabilities[:, 0] for part in parts]), log.index).sort_index()

    scored = scoring._scored
    # A request's rows are logged seconds apart, which is longer than the memory takes to show a label.
    times = pd.to_datetime(LOG.time) + pd.to_timedelta(5 * LOG.position, "s")
    log = LOG.assign(time=times.astype(str))
    in_request = log.request_id == log.request_id[len(log) // 2]
    changed = log.assign(click=log.click.where(~in_request, 1 - log.click)).sample(frac=1, random_state=0)
    differences = (replayed(changed) - replayed(log)).abs()
    last_row = log.index[in_request][-1]
    assert differences.loc[:last_row].max() < ROUNDING
    assert differences.loc[last_row + 1 :].max() > 10 * ROUNDING


def test_rows_whose_non_clicks_were_sampled_are_judged_one_by_one(autoctr, folders):
    LOG.to_csv(autoctr.folder / "new.csv", index=False)
    keys = [f"model={folders / 'fitted'}", "input=new.csv", "dataset.negative_rate=0.5", "out=judged"]
    assert "scored by itself" in autoctr("evaluate", *keys).err


def test_a_file_without_request_ids_gets_a_warning(autoctr, folders):
    LOG.rename(columns={"request_id": "page"}).to_csv(autoctr.folder / "new.csv", index=False)
    assert "no column 'request_id'" in autoctr("predict", f"model={folders / 'fitted'}", "input=new.csv").err


@pytest.mark.parametrize("request_id", ["r-1", 0, "page", "NA", "--", "1.#IND", None])
@pytest.mark.parametrize("first_slot", [0, -2, 0.5, True])
def test_a_bundle_reads_the_id_and_the_slots_of_one_request_as_its_model_does(opened, request_id, first_slot):
    rows = [
        CONTEXT | candidate | {"request_id": request_id, "position": slot or first_slot}
        for slot, candidate in enumerate(candidates(6))
    ]
    np.testing.assert_allclose(
        opened["funnel-bundle"].predict(rows), opened["funnel"].predict(rows), atol=ROUNDING
    )


def test_the_server_ranks_and_predicts_as_the_bundle_does(folders, opened):
    bundle = opened["funnel-bundle"]
    rows = LOG.to_dict("records")
    body = {"context": CONTEXT, "candidates": candidates(50), "top": 20, "weights": {"click": 1, "buy": 2}}
    with threaded(folders / "funnel-bundle") as client:
        assert client.predict(rows) == bundle.predict(rows).tolist()
        _, answer = client.ask("/rank", body)
    assert [answer["order"], answer["score"]] == [values.tolist() for values in bundle.rank(**body)]


@pytest.mark.parametrize("name", ["fitted", "funnel"])
def test_a_graph_has_each_table_and_tree_once_and_looks_across_only_in_branches(folders, name):
    graph = onnx.load(folders / f"{name}-bundle" / "graph.onnx").graph
    branches = [attribute.g for node in graph.node if node.op_type == "If" for attribute in node.attribute]
    always = [node.op_type for node in graph.node]
    in_branches = {node.op_type for branch in branches for node in branch.node}
    members = [member.dump().kind for member in Model.load(folders / name).members]
    assert always.count("TreeEnsemble") == members.count("trees")
    assert "TreeEnsemble" not in in_branches
    assert not any(branch.initializer for branch in branches)
    assert "ReduceMax" in in_branches
    assert not {"ReduceMax", "Sign"} & set(always)


def test_an_onnx_file_is_the_row_wise_model_and_says_so(autoctr, folders, opened):
    result = autoctr("export", f"model={folders / 'funnel'}", "output=model.onnx")
    encoder = json.loads((autoctr.folder / "model.encoder.json").read_text())
    assert "each row by itself and without the effect of its position" in encoder["note"]
    assert encoder["note"] == onnx.load(autoctr.folder / "model.onnx").doc_string
    assert "format=bundle" in result.err
    ids = LOG.item.map(encoder["fields"][0]["ids"]).to_numpy()
    inputs = {"numbers": LOG[["price"]].to_numpy(), "ids": ids[:, None]}
    exported = open_session((autoctr.folder / "model.onnx").read_bytes()).run(["probability"], inputs)[0]
    np.testing.assert_allclose(exported, opened["funnel"].predict(LOG[["item", "price"]]), atol=ROUNDING)


def test_the_bundle_of_a_row_wise_model_adds_the_position(autoctr):
    save_funnel(autoctr.folder / "model", (LAYER,))
    autoctr("export", "model=model", "format=bundle", "output=bundle")
    model = autoctr_cli.load(autoctr.folder / "model")
    bundle = runtime.load(autoctr.folder / "bundle")
    np.testing.assert_allclose(predict(bundle, LOG), model.predict(LOG), atol=ROUNDING)
    rows = LOG.to_dict("records")
    relevance = model.predict(LOG.drop(columns="position"))
    for scorer in (model, bundle):
        np.testing.assert_allclose(scores_in_place(scorer, rows), relevance, atol=ROUNDING)
