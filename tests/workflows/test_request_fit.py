"""A default fit of a log of requests."""

from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.model.model import Model


def test_the_members_look_across_the_request_and_no_row_needs_its_id(request_model):
    model = Model.load(request_model)
    assert all(network.looks_across for network in model.networks)
    assert all(member.looks_across for member in model.members if isinstance(member.core, TreeMember))
    assert model.calibrations[0].alone
    assert not {"request_id", "position"} & set(model.encoder.columns)
