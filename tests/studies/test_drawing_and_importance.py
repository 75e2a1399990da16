"""Figures 6 and 7."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.trial import Record, Trial
from autoctr_cli.studies.importance import type_importances


def draw(autoctr, folder, *blocks):
    (folder / "a.json").write_text(json.dumps({"blocks": blocks}))
    text = autoctr("draw", "architecture=a.json", "out=run").out
    svg = ElementTree.parse(folder / "run/architecture.svg").getroot()
    labels = [element.text for element in svg.iterfind(".//{*}text")]
    return text, labels, (folder / "run/architecture.dot").read_text()


def test_text_svg_and_dot_show_the_same_graph(autoctr, tmp_path):
    dp, mlp = {"type": "dp", "raw": ["sparse"]}, {"type": "mlp", "raw": ["dense"], "inputs": [0], "units": 64}
    text, labels, dot = draw(autoctr, tmp_path, dp, mlp, {"type": "fm", "raw": ["sparse"]})
    assert text.splitlines()[:6] == [
        "● dense",
        "│ ● sparse",
        "│ ├─● 0: dp",
        "└─│─┴─● 1: mlp units=64",
        "  └───│─● 2: fm",
        "      └─┴─● head",
    ]
    assert sorted(labels) == sorted(re.findall("● (.*)", text)) == sorted(re.findall('label="(.*?)"', dot))
    assert set(map("".join, re.findall(r"n(\d) -> n(\d)", dot))) == {"12", "03", "23", "14", "35", "45"}


def test_a_blocks_name_stays_text(autoctr, tmp_path):
    name = '<script>[red]"&'
    text, labels, dot = draw(autoctr, tmp_path, {"type": name, "raw": ["dense"]})
    assert (name in text, f"0: {name}" in labels, r'[red]\"&"' in dot) == (True, True, True)


def test_a_search_and_each_network_of_a_model_are_drawn(autoctr, searched, model, tmp_path):
    blocks = json.loads((searched / "best.json").read_text())["blocks"]
    assert len(re.findall(r"● \d", autoctr("draw", f"run={searched}").out)) == len(blocks)
    autoctr("draw", f"run={model}", "out=run")
    assert len(list(tmp_path.glob("run/*.svg"))) == len(list(model.glob("network-*")))


def test_a_planted_block_type_is_the_most_important():
    space = Space(block_types({"mlp": {"units": [32]}, "fm": {}, "dp": {}}), KINDS, min_blocks=7)
    rng, records = np.random.default_rng(0), []
    for number in range(200):
        architecture = space.sample(rng)
        loss = 0.45 - 0.01 * (architecture.blocks[3].type == "dp") + 0.001 * rng.normal()
        records.append(Record(Trial(number, "initial", architecture, Recipe(), 0), Outcome("ok", loss), 0))
    first, *rest = type_importances(space, records)
    assert (first.position, first.type, first.logloss_gap) == (3, "dp", pytest.approx(-0.01, abs=0.001))
    assert first.share + sum(each.share for each in rest) == pytest.approx(1)


def test_importance_needs_enough_trials(autoctr, searched, clicks, small_search, tmp_path):
    assert "5 architectures" in autoctr.refusal("importance", f"run={searched}")
    autoctr("search", *clicks, *small_search, "trainer=paper", "searcher=random", "budget.trials=40", "out=s")
    assert "too few to rely on" in autoctr("importance", "run=s", "out=run").out
    assert pd.read_csv(tmp_path / "run/importance.csv")["share"].sum() == pytest.approx(1)
    assert (tmp_path / "run/importance.svg").is_file()
