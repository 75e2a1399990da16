"""How a schedule divides the minutes, and which phase the clocks are in."""

import json
import math

import pytest

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.search import Budget
from autoctr_cli.search import schedule

TIMES = schedule.NetworkTimes(training=20.0, held_out_pass=1.0)
ALL_STEPS = FinalFitSettings(refit=True, limits=Limits(latency_ms=1.0))


def final_fit(seconds=600.0, **changes):
    flags = {"is_timed": True, "workers": 1, "tunes": True, "distils": True, "has_baselines": True}
    return schedule.final_fit_schedule(ALL_STEPS, seconds, seconds, TIMES, **flags | changes)


def present_phase(plan, wall, work, needs=0.0):
    progress = {"wall": wall, "work": work, "steady": work}
    return plan.open_phases(progress, {"re-seeding": needs})[0].name


@pytest.mark.parametrize(
    "plan",
    [
        schedule.ensemble_search_schedule(Budget(), 4, promotes=False),
        schedule.ensemble_search_schedule(Budget(tune=0.3, minutes=None), 1, promotes=True),
        schedule.architecture_search_schedule(Budget(refine=0.7), 4),
        schedule.architecture_search_schedule(Budget(), 4, tunes=False),
        schedule.baselines_schedule(600, 0.25),
        final_fit(),
        final_fit(is_timed=False, tunes=False, distils=False),
    ],
)
def test_the_phases_share_all_the_time_and_the_manifest_gets_strict_json(plan):
    shares = [phase.share for phase in plan.phases]
    assert min(shares) >= 0
    assert sum(shares) == pytest.approx(1)
    stored = json.loads(json.dumps(plan.to_json(), allow_nan=False))
    assert stored["seconds"] == (None if math.isinf(plan.seconds) else plan.seconds)


@pytest.mark.parametrize("seconds", [0.0, 3.0, 600.0])
def test_a_final_fit_and_its_reserves_take_exactly_its_time(seconds):
    plan = final_fit(seconds)
    assert plan.seconds >= 0
    assert plan.seconds + plan.reserves.total == pytest.approx(seconds)


@pytest.mark.parametrize("keeps_members", [True, False])
def test_a_search_keeps_a_quarter_of_the_time_however_slow_the_later_steps_are(keeps_members):
    slow = schedule.NetworkTimes(training=1e4, held_out_pass=1e3)
    assert schedule.search_reserves(
        FinalFitSettings(), 100, keeps_members, False, slow
    ).total == pytest.approx(75)


@pytest.mark.parametrize(
    ("wall", "work", "phase"),
    [
        (0.0, 0.0, "portfolio"),
        (0.44, 0.39, "portfolio"),
        (0.1, 0.41, "moves"),
        (0.1, 2.0, "moves"),
        (0.46, 0.0, "promotion"),
    ],
)
def test_the_portfolio_ends_by_the_work_done_and_promotion_begins_by_the_wall_clock(wall, work, phase):
    assert present_phase(schedule.ensemble_search_schedule(Budget(), 1, promotes=True), wall, work) == phase


@pytest.mark.parametrize(("needs", "begins"), [(0, 0.88), (120, 0.8), (6000, 0.68)])
def test_reseeding_borrows_what_its_leader_needs_but_only_from_refining(needs, begins):
    plan = schedule.architecture_search_schedule(Budget(minutes=10), 1)
    assert present_phase(plan, begins - 0.001, 0.5, needs) == "architectures"
    assert present_phase(plan, begins + 0.001, 0.5, needs) == "re-seeding"


@pytest.mark.parametrize(
    ("is_timed", "workers", "first"),
    [(True, 1, "first finalist"), (False, 4, "first finalist"), (False, 1, "baselines")],
)
def test_the_baselines_come_first_only_where_the_first_network_could_starve_them(is_timed, workers, first):
    assert final_fit(is_timed=is_timed, workers=workers).phase("finalists").proposers[0] == first


@pytest.mark.parametrize("keeps_members", [True, False])
def test_a_long_interrupted_search_leaves_the_later_steps_their_reserves(keeps_members):
    reserves = schedule.search_reserves(ALL_STEPS, 600, keeps_members, True, TIMES)
    assert 600 - schedule.charged_search_seconds(590, 600, keeps_members, reserves) >= reserves.total - 1e-9
    assert schedule.charged_search_seconds(20, 600, keeps_members, reserves) == 20
