"""Groups, dropped columns and bases, through the commands."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import yaml
from sklearn.metrics import log_loss

GROUPS = "dataset.groups={who:[user],where:[site]}"
BASE = {"blocks": [{"type": "mlp", "raw": ["sparse"], "inputs": [], "units": 7}]}


@pytest.fixture
def short(short):
    return [*short, "searcher.neighbours=10"]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(json.dumps(content))
        return name

    return write


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["dataset.groups={no:[010,a b],b:['${x}']}"], {"no": ["010", "a b"], "b": ["${x}"]}),
        (["dataset.groups.user=[a,no]", "+dataset.groups.ad=[é]"], {"user": ["a", "no"], "ad": ["é"]}),
        (["dataset=kdd", "dataset.groups={all:[AdID]}"], {"all": ["AdID"]}),
        (["dataset=kdd", "dataset.groups=null"], None),
    ],
)
def test_groups_are_taken_as_typed(autoctr, overrides, expected):
    assert yaml.safe_load(autoctr("search", *overrides, "--cfg").out)["dataset"]["groups"] == expected


@pytest.mark.parametrize("preset", ["kdd", "avazu"])
def test_a_presets_labels_cover_each_of_its_columns_once(autoctr, preset):
    dataset = yaml.safe_load(autoctr("search", f"dataset={preset}", "--cfg").out)["dataset"]
    labelled = [
        name for names in dataset["groups"].values() for name in names if name not in ("Gender", "Age")
    ]
    assert sorted(labelled) == sorted(dataset["numeric"] + dataset["categorical"])


@pytest.mark.parametrize(
    ("labels", "names"), [([GROUPS], {"who", "where", "other"}), ([], {"cluster0", "cluster1"})]
)
def test_a_feature_aware_search_is_drawn_resumed_and_delivered(
    autoctr, clicks, short, single, labels, names, journal, tmp_path, read
):
    search = "search", *clicks, *short, "blocks=extended", *labels
    autoctr(*search, "budget.trials=12", "budget.initial=4", "out=whole")
    path = shutil.copytree(tmp_path / "whole", tmp_path / "run") / "trials.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:7]))
    autoctr("search", "resume=run")
    lines = journal(tmp_path / "run")
    assert lines == journal(tmp_path / "whole")
    assert all(line["status"] == "ok" and line["architecture"]["groups"].keys() == names for line in lines)
    labelled = next(x for x in lines if any(names & set(b["raw"]) for b in x["architecture"]["blocks"]))
    autoctr("final-fit", "run=run", f"trial={labelled['id']}", *single, "out=model")
    drawn = autoctr("draw", "run=model", "out=drawing").out
    assert any(
        f"● {name}\n" in drawn and name in (tmp_path / "drawing/network-0.svg").read_text() for name in names
    )
    assert read("model/model.json")["networks"][0]["architecture"] == labelled["architecture"]


@pytest.mark.parametrize("drop", [["user"], ["price"], ["site", "user"]])
def test_a_model_needs_neither_the_table_nor_the_cells_of_a_dropped_column(
    autoctr, shared, clicks, single, drop, write, read, tmp_path
):
    file = write("net.json", {"blocks": [{"type": "fm", "raw": ["dense", "sparse"]}], "drop": drop})
    out = autoctr("final-fit", *clicks, *single, f"architecture={file}", "calibrate=false", "out=model").out
    assert f"no member uses: {', '.join(sorted(drop, reverse=True))}" in out
    assert sorted(read("model/metrics.json")["left_out"]) == drop
    rows = sum(size + 2 for name, size in (("user", 40), ("site", 6)) if name not in drop)
    assert len(safetensors.torch.load_file(tmp_path / "model/network-0.safetensors")["table"]) == rows
    test = pd.read_csv(shared.folder / "data/test.csv")
    test.drop(columns=drop).to_csv(tmp_path / "fewer.csv", index=False)
    autoctr("predict", "model=model", "input=fewer.csv", "output=scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")["probability"]
    assert log_loss(test["clicked"], scores) == pytest.approx(read("model/metrics.json")["test"]["logloss"])


def test_a_presets_model_reads_a_file_of_just_the_columns_that_it_keeps(autoctr, single, write, tmp_path):
    names = yaml.safe_load(autoctr("search", "dataset=kdd", "--cfg").out)["dataset"]["columns"]
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(600, len(names))), columns=names)
    table.to_csv(tmp_path / "log.txt", sep="\t", header=False, index=False)
    table[["UserID", "Depth"]].to_csv(tmp_path / "few.csv", index=False)
    file = write("net.json", {"blocks": [], "drop": [n for n in names[1:] if n not in ("UserID", "Depth")]})
    autoctr("final-fit", "dataset=kdd", "dataset.path=log.txt", *single, f"architecture={file}", "out=model")
    for name in ("log.txt", "few.csv"):
        autoctr("predict", "model=model", f"input={name}", f"output={name}.out")
    assert (tmp_path / "few.csv.out").read_text() == (tmp_path / "log.txt.out").read_text()


def test_warm_embeddings_serve_a_network_without_some_columns(autoctr, clicks, short, journal, tmp_path):
    tight = "blocks=extended", "fidelity=warm", "trainer=paper", "limits.params=400"
    autoctr("search", *clicks, *short, *tight, "out=run")
    assert all(x["status"] == "ok" and "user" in x["architecture"]["drop"] for x in journal(tmp_path / "run"))


def test_a_file_takes_its_labels_from_the_data_and_keeps_blocks_whose_label_it_lacks(
    autoctr, clicks, single, write, read
):
    blocks = [{"type": "dp", "raw": ["who", "query", "cluster1"]}]
    groups = {"who": ["UserID"], "query": ["QueryID"], "cluster1": ["site", "AdID"]}
    file = write("net.json", {"blocks": blocks, "groups": groups, "drop": ["site"]})
    result = autoctr("final-fit", *clicks, *single, GROUPS, f"architecture={file}", "out=model")
    assert "no group 'query'" in result.err
    moved = read("model/model.json")["networks"][0]["architecture"]
    assert (moved["groups"]["who"], sorted(moved["groups"]["query"])) == (["user"], ["price", "site", "user"])
    assert 0 < len(moved["groups"]["cluster1"]) < 3
    assert "drop" not in moved  # another log's column of the same name
    typo = write("typo.json", {"blocks": [{"type": "dp", "raw": ["whoo"]}]})
    assert "Did you mean 'who'" in autoctr.refusal("final-fit", *clicks, GROUPS, f"architecture={typo}")


@pytest.mark.parametrize("blocks", ["paper", "extended"])
def test_a_search_adds_to_a_base_whose_file_it_no_longer_needs(
    autoctr, clicks, short, single, blocks, write, read, journal, tmp_path
):
    autoctr("search", *clicks, *short, f"blocks={blocks}", f"base={write('my=base.json', BASE)}", "out=run")
    (tmp_path / "my=base.json").unlink()
    autoctr("search", "resume=run", "budget.trials=8")
    networks = [line["architecture"]["blocks"] for line in journal(tmp_path / "run")]
    assert networks[0] == BASE["blocks"]
    assert all(each[:1] == BASE["blocks"] and len(each) > 1 for each in networks[1:])
    assert len(networks) == 8
    autoctr("final-fit", "run=run", *single, "out=model")
    assert read("model/model.json")["networks"][0]["architecture"]["blocks"][:1] == BASE["blocks"]


def test_a_result_is_merged_into_a_base_at_the_final_fit(autoctr, searched, single, read):
    autoctr("final-fit", f"run={searched}", "base=deepfm_small", *single, "out=model")
    blocks = read("model/model.json")["networks"][0]["architecture"]["blocks"]
    found = json.loads((searched / "best.json").read_text())["blocks"]
    assert [block.get("units") for block in blocks[:4]] == [400, 400, 400, None]
    assert blocks[4 : 4 + len(found)] == [
        block | {"inputs": [i + 4 for i in block["inputs"]]} for block in found
    ]


def test_a_merged_architecture_keeps_its_own_links_to_the_head(autoctr, clicks, single, write, read):
    own = {"blocks": [*BASE["blocks"], {"type": "dp", "inputs": [0]}], "bases": [1]}
    autoctr(
        "final-fit",
        *clicks,
        *single,
        f"architecture={write('own.json', own)}",
        "base=deepfm_small",
        "out=model",
    )
    last = read("model/model.json")["networks"][0]["architecture"]["blocks"][-1]
    assert last == {"type": "cat", "raw": ["dense"], "inputs": [4]}


def test_a_base_is_not_merged_twice_where_the_data_pruned_it(autoctr, clicks, short, single, write, read):
    base = write("base.json", {"blocks": [{"type": "fm", "raw": ["dense"]}, *BASE["blocks"]]})
    autoctr("search", *clicks, *short, "dataset.drop=[price]", f"base={base}", "budget.trials=2", "out=run")
    autoctr("final-fit", "run=run", f"base={base}", *single, "out=model")
    assert read("model/model.json")["networks"][0]["architecture"] == {
        key: value for key, value in read("run/best.json").items() if key != "format"
    }


def test_labels_that_the_space_ignores_get_a_warning_and_may_change_on_resume(autoctr, clicks, short):
    assert (
        "no effect"
        in autoctr("search", *clicks, *short, "blocks=paper", GROUPS, "budget.trials=1", "out=run").err
    )
    autoctr("search", "resume=run", "dataset.groups={all:[user]}", "budget.trials=2")


def test_a_bad_base_is_refused_before_any_training(autoctr, clicks, short):
    assert "base: deepfn is neither a file" in autoctr.refusal("search", *clicks, *short, "base=deepfn")
    message = autoctr.refusal("fit", *clicks, *short, "base=deepfm_small", "limits.macs=100000")
    assert "No addition to the base meets the limits" in message
