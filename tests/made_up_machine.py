"""A cost model with made-up rates, so that no test has to time the machine or depends on its speed."""

from autoctr_cli.learners.cost_model import CostModel

_RATES = {"steps": 2.5e-3, "rows": 2e-6, "lookups": 1.2e-8, "macs": 1e-10, "overhead": 1, "weights": 3e-9}
MADE_UP_MACHINE = CostModel(_RATES)


def calibrate_made_up_machine(hardware):
    return MADE_UP_MACHINE
