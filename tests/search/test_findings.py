"""What is said of the features that a search found, and of the families that gave nothing."""

import json

import pytest

from autoctr_cli.evaluation.findings import FeatureFinding, Findings, TrialGain
from autoctr_cli.features.base import FAMILIES, BaseFeature, find_family
from autoctr_cli.features.families.likeness import ClickLikeness
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.readings.content import Content
from autoctr_cli.features.schema import Schema
from autoctr_cli.features.selection_record import RejectedFamily, SelectedFeature, Selection
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.report.feature_tables import findings_parts, rejection_sentence, trial_sentence
from autoctr_cli.report.page import Headline, Page
from autoctr_cli.report.render import write_page
from autoctr_cli.search.findings import search_findings
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.trial import Record, Trial

GENRE = ClickLikeness("user", Content("genre"))
BRAND = ClickLikeness("user", Content("brand"))
COLOUR = ClickLikeness("user", Content("colour"))


def record(stage, added, loss, parent=None, blend=()):
    trial = Trial.of_kind(stage, "network", FeatureSet(added=added), parent=parent)
    return Record(trial, Outcome("ok"), 1.0, loss, dict(blend))


def test_a_feature_is_credited_with_the_first_scored_trial_that_added_it():
    records = [
        record("initial", (), 0.50),
        record("tune", (GENRE,), None, parent="initial-0"),  # pruned
        record("search", (GENRE, BRAND), 0.47, parent="initial-0"),
        record("refine", (GENRE,), 0.40, parent="search-0", blend={"initial-0": 0.3, "refine-0": 0.7}),
    ]
    first_round = Selection(9, (SelectedFeature(BRAND, 0.01), SelectedFeature(GENRE, 0.02)))
    second_round = Selection(4, (SelectedFeature(COLOUR, 0.001), SelectedFeature(BRAND, 0.005)))
    findings = search_findings(records, [first_round, second_round])
    together = TrialGain("search-0", "initial-0", features=2, gain=0.50 - 0.47)
    assert [(each.name, each.estimated_gain, each.first_trial, each.weight) for each in findings.found] == [
        (GENRE.describe(), 0.02, together, 0.7),
        (BRAND.describe(), 0.01, together, 0),
        (COLOUR.describe(), 0.001, None, 0),
    ]
    assert findings.tested == 13
    assert trial_sentence(findings, findings.found[:1]) == (
        "Adding it and 1 more lowered a trial's validation logloss by 0.03000. "
        "The model uses 1 of 3 features found."
    )


def test_a_family_gave_nothing_only_if_no_round_and_no_kind_of_it_did():
    no_text = RejectedFamily("text", lacks=("a column of text",))
    no_sequence = RejectedFamily("likeness.sequence", lacks=("dataset.sequences",))
    rounds = [
        Selection(
            9, (SelectedFeature(GENRE, 0.02),), rejected=(RejectedFamily("rates", 5, "a", 0.6), no_text)
        ),
        Selection(
            7,
            (),
            rejected=(
                RejectedFamily("likeness.clicks", 2),
                RejectedFamily("rates", 5, "b", 0.2),
                no_sequence,
            ),
        ),
    ]
    findings = search_findings([], rounds)
    assert findings.rejected == (RejectedFamily("rates", 5, "a", 0.6), no_text, no_sequence)
    assert (
        rejection_sentence(findings) == "Nothing new found in rates. Not tested: text needs a column of text."
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_that_proposes_explains_its_features_and_says_what_it_lacks(name):
    family = find_family(name, "test")
    if family.propose.__func__ is not BaseFeature.propose.__func__:
        assert family.explain is not BaseFeature.explain
        assert name in ("rates", "counts") or family.lacks(Schema())


def test_the_names_of_columns_stay_text_on_the_page(tmp_path):
    feature = ClickLikeness("<b>user", Content("<script>"))
    found = FeatureFinding(feature.describe(), feature.family(), feature.explain(), 1.0, 0.01)
    rejected = RejectedFamily("rates", 3, "past clicks by <img>", 0.5)
    sections = {"Features": findings_parts(Findings(4, (found,), rejected=(rejected,)))}
    html = write_page(tmp_path / "page.html", Page("", Headline("", ""), [], sections)).read_text()
    assert html.count("&lt;script&gt;") == 2
    assert not any(tag in html for tag in ("<script>", "<b>user", "<img>"))


def test_a_model_stores_what_its_search_found(joint_search, joint_model):
    findings = json.loads((joint_model / "diagnostics.json").read_text())["features"]
    best = findings["found"][0]
    parent, child, *_ = read_records(joint_search)
    assert (best["name"], best["family"]) == ("training clicks by item & shop", "counts")
    assert best["first_trial"]["gain"] == parent.held_out_logloss - child.held_out_logloss
    assert best["weight"] > 0.5
    lacks = {family["family"]: family["lacks"] for family in findings["rejected"]}
    assert "dataset.time" in lacks["likeness.co_clicks"]
    assert best["explanation"] in (joint_model / "report.html").read_text()
