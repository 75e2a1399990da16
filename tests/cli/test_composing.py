"""Users' overrides and their own config files compose with the built-in groups."""

import pytest
import yaml

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.run import ExecutorSettings
from autoctr_cli.config.search import FidelitySettings
from autoctr_cli.core.checked import parse


@pytest.fixture
def composed(autoctr):
    return lambda *keys: parse(
        SearchSettings, yaml.safe_load(autoctr("search", *keys, "--cfg").out), "config"
    )


@pytest.fixture
def user_config(tmp_path):
    """Writes a config file of the user's, and returns the arguments that find it."""

    def write(name, text):
        path = tmp_path / "own" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return "--config-dir", "own"

    return write


def test_a_plus_still_sets_a_key_that_the_group_has_since_gained(composed):
    assert composed("fidelity=subsample", "+fidelity.rungs=[0.5]").fidelity == FidelitySettings(rungs=(0.5,))
    assert composed("+executor.send_data=true").executor == ExecutorSettings(send_data=True)


def test_a_data_set_may_include_the_common_keys(composed, user_config):
    folder = user_config(
        "dataset/shop", "defaults: [/common/dataset@_here_, _self_]\nname: shop\npath: shop.csv"
    )
    dataset = composed(*folder, "dataset=shop", "dataset.max_items=4").dataset
    assert dataset == DatasetSpec(name="shop", path="shop.csv", max_items=4)


@pytest.mark.parametrize(
    ("group", "option", "key", "value"),
    [
        ("blocks", "extended", "slots", 3),
        ("blocks", "paper", "slots", 3),
        ("searcher", "evo", "population", 7),
        ("fidelity", "halving", "keep", 0.3),
        ("trainer", "auto", "width", 8),
        ("dataset", "file", "path", "a.csv"),
    ],
)
def test_a_file_may_extend_a_built_in_option(composed, user_config, group, option, key, value):
    folder = user_config(f"{group}/mine", f"defaults: [{option}, _self_]\n{key}: {value}")
    assert composed(*folder, f"{group}=mine") == composed(f"{group}={option}", f"{group}.{key}={value}")


def test_block_types_keep_the_order_that_decides_what_a_seed_draws(composed, user_config):
    folder = user_config("blocks/mine", "defaults: [paper, _self_]\ntypes: {cross: {units: [8]}, fm: {}}")
    assert list(composed(*folder, "blocks=mine").blocks.types) == ["mlp", "fm", "dp", "cross"]
    extended = ["mlp", "fm", "dp", "cross", "cat", "outer", "attention", "gate"]
    assert list(composed("blocks=extended").blocks.types) == extended


def test_only_the_names_that_were_built_in_are_taken(autoctr, composed, user_config):
    user_config("common/file", "label: bought")
    folder = user_config("dataset/shop", "defaults: [file, /common/file@_here_, _self_]")
    assert composed(*folder, "dataset=shop").dataset.label == "bought"
    assert "built-in config" in autoctr.refusal("search", *user_config("common/dataset", "label: bought"))


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("search budgte.trials=1", "budgte.trials"),
        ("search searcher=rl searcher.size=3 searcher.population=1", "searcher.population"),
        ("predict searcher=evo", "searcher"),
        ("predict dataset=file", "dataset"),
    ],
)
def test_an_unknown_key_is_named_as_it_was_typed(autoctr, line, key):
    assert f"Error: {key} is not a key of `autoctr {line.split()[0]}`" in autoctr.refusal(*line.split())


@pytest.mark.parametrize(
    ("line", "models"),
    [
        ("baselines models=[logistic,'dlrm']", [["logistic", "dlrm"]]),
        ("baselines -m models=[logistic],[dlrm,deepfm],[]", [["logistic"], ["dlrm", "deepfm"], []]),
        ("baselines -m models=choice([logistic],[dlrm])", [["logistic"], ["dlrm"]]),
        ("compare -m models=[a=1,2024_01],[null,é] input=x.csv", [["a=1", "2024_01"], ["null", "é"]]),
    ],
)
def test_models_are_words_for_baselines_and_folders_for_compare(autoctr, line, models):
    assert [config["models"] for config in yaml.safe_load_all(autoctr(*line.split(), "--cfg").out)] == models


@pytest.mark.parametrize(
    ("line", "expected"),
    [("compare runs=[a,b*]", {"runs": ["a", "b*"]}), ("importance run=a top=3", {"top": 3})],
)
def test_the_commands_that_gained_a_model_keep_their_keys(autoctr, line, expected):
    config = yaml.safe_load(autoctr(*line.split(), "seed=1", "workers=2", "--cfg").out)
    assert config == config | expected | {"seed": 1, "workers": 2}
    assert "dataset is not a key" in autoctr.refusal(*line.split(), "dataset=criteo")
