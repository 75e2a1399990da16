"""A label value that training never saw is refused, where it would count as a non-click."""

import contextlib
import csv
from dataclasses import replace

import pytest
from fixtures.servers import Server

import autoctr_cli
from autoctr_cli import UserError
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.store.cache import prepare

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")


@pytest.fixture
def later_rows(shop):
    return list(csv.DictReader((shop / "later.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    "command", [("update", "out=new"), ("update", "train=false", "out=new"), ("evaluate",)]
)
def test_commands_refuse_an_unseen_label_by_its_row_and_value(autoctr, live_model, later_rows, command):
    later_rows[4]["action"] = "1"
    with (autoctr.folder / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(later_rows[0]))
        writer.writeheader()
        writer.writerows(later_rows)
    message = autoctr.refusal(*command, f"model={live_model}", "input=rows.csv")
    assert "row 6, column 'action': '1' is not a value that 'action' had in training" in message
    assert "'click' or 'buy'" in message


@pytest.mark.parametrize("value", [1, True, "clicked"])
def test_observe_refuses_an_unseen_label_and_counts_none_of_the_rows(live_model, later_rows, value):
    model = autoctr_cli.load(live_model)
    before = model.predict(later_rows[-5:])
    with pytest.raises(UserError, match="had in training"):
        model.observe([*later_rows[:40], later_rows[40] | {"action": value}])
    assert model.predict(later_rows[-5:]).tolist() == before.tolist()


def test_the_server_refuses_an_unseen_label(autoctr, live_model, later_rows):
    autoctr("export", f"model={live_model}", "format=bundle", "output=bundle")
    with contextlib.closing(Server(autoctr.folder, "observe=true", model="bundle")) as client:
        status, answer = client.ask("/observe", {"rows": [later_rows[0] | {"action": True}]})
        assert status == 400
        assert "had in training" in answer["detail"]
        assert client.ask("/observe", {"rows": later_rows[:1]})[0] == 200


@pytest.fixture
def encoder_of(tmp_path):
    def fit(values, positive):
        lines = [f"{values[row % len(values)]},s{row % 7}" for row in range(400)]
        (tmp_path / "log.csv").write_text("\n".join(["label,site", *lines]))
        return prepare(DatasetSpec(path=str(tmp_path / "log.csv"), positive=positive), tmp_path).encoder

    return fit


def read_labels(encoder, values):
    chunk = as_chunk({"label": values}, len(values), encoder.dialect)
    return encoder.read_labels(chunk, ("label",))[:, 0].tolist()


def test_a_seen_value_counts_in_any_letter_case_and_so_does_a_listed_one(encoder_of):
    encoder = encoder_of(["skip", "click"], ("click", "buy"))
    assert read_labels(encoder, ["SKIP", " Click", "buy"]) == [0, 1, 1]


def test_grades_may_gain_a_value_but_not_become_zero_and_one(encoder_of):
    encoder = encoder_of([1, 2, 3, 4, 5], ">=4")
    assert read_labels(encoder, [4.5, 1, 0]) == [1, 0, 0]
    with pytest.raises(UserError, match="'0' is not a value"):
        read_labels(encoder, [1, 0, 1])


def test_an_amount_may_take_any_value_but_not_become_zero_and_one(encoder_of):
    encoder = encoder_of([seconds + 0.5 for seconds in range(60)], ">=30")
    assert read_labels(encoder, [0, 1]) == [0, 0]
    with pytest.raises(UserError, match="a click was a value >=30"):
        read_labels(encoder, [0, 1] * 30)


def test_a_model_that_kept_no_values_still_refuses_the_usual_spellings_of_a_click(encoder_of):
    encoder = replace(encoder_of(["skip", "click"], ("click",)), label_values={})
    assert read_labels(encoder, ["skip", "click"]) == [0, 1]
    for value in (1, True, "yes"):
        with pytest.raises(UserError, match="had in training"):
            read_labels(encoder, ["skip", value])
