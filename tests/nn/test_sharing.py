"""What the heads of a multi-label network share, against the papers' formulas."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import unconditional_logits
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, SPARSE, InputColumns
from autoctr_cli.nn.space.named import NAMED, deepfm
from autoctr_cli.nn.space.plan import InputSizes, make_plan
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.training.loss import BinaryCrossEntropy
from autoctr_cli.report.diagram import as_text, graph
from autoctr_cli.report.diagram_svg import as_svg

CHAINS = ((0, 2), (1, 0, 2), (2,))
FEATURES = InputSizes(3, (5, 5), 4, chains=CHAINS)
APART = Architecture(
    tuple(Block("mlp", (raw,), (), (("units", 8),)) for raw in (DENSE, SPARSE)),
    sharing=Sharing(((0,), (1,)), tower=4),
)


def build(architecture):
    torch.manual_seed(0)
    network = Network(make_plan(architecture, buildable_types({}), FEATURES, Recipe()))
    with torch.no_grad():
        for weight in network.parameters():
            weight.normal_(std=0.5)
    return network.eval(), Batch(torch.randn(9, 3), torch.randint(10, (9, 2)))


def test_mmoe_is_the_formula_of_ma_et_al():
    network, batch = build(NAMED["mmoe"])
    x, (experts, *rest) = torch.cat([batch.numbers, network.table[batch.ids].flatten(1)], 1), network.blocks
    outputs = experts.linear(x).relu().split(32, 1)
    for label, (gate, tower) in enumerate(zip(rest[:3], rest[3:], strict=True)):
        mixed = sum(share[:, None] * f for share, f in zip(gate.gate(x).softmax(1).T, outputs, strict=True))
        expected = network.heads[label](tower.linear(mixed).relu())
        assert torch.allclose(network(batch)[:, label], expected, atol=1e-4)


def test_a_head_reads_its_own_blocks_alone():
    network, batch = build(APART)
    moved = (network(replace(batch, numbers=-batch.numbers)) != network(batch)).any(0)
    assert moved.tolist() == [True, False, True]


def test_the_loss_is_that_of_the_products_over_the_known_rows():
    _, batch = build(APART)
    logits, labels, known = 3 * torch.randn(9, 3), torch.rand(9, 3).round(), torch.rand(9, 3).round()
    given = logits.double().sigmoid()
    p = torch.stack([given[:, chain].prod(1) for chain in CHAINS], 1)
    expected = -(known * (labels * p.log() + (1 - labels) * (1 - p).log())).mean(0).sum().item()
    loss = BinaryCrossEntropy(CHAINS)(logits, replace(batch, labels=labels, weights=known))
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert unconditional_logits(logits.double().numpy(), CHAINS) == pytest.approx(p.logit().numpy())
    assert np.isfinite(unconditional_logits(np.array([[800.0, 800, 800], [-800, -800, -800]]), CHAINS)).all()


@pytest.mark.parametrize("architecture", [APART, NAMED["mmoe"], NAMED["shared_bottom"], deepfm(1, 8)])
def test_its_cost_is_planned_and_it_is_stored_and_drawn(architecture, tmp_path):
    network, _ = build(architecture)
    assert measure_cost(network) == network.plan.cost
    architecture.save(path := tmp_path / "a.json")
    assert Architecture.load(path) == architecture
    assert json.loads(path.read_text())["format"] == 5
    nodes = graph(architecture, InputColumns(("x",), ("y",)), buildable_types({}), "abc")
    assert all(f"head of {name}" in text for name in "abc" for text in (as_text(nodes), as_svg(nodes)))


def test_heads_follow_their_blocks_where_the_data_lacks_one():
    assert APART.pruned([SPARSE]).sharing.reads == ((), (0,))
    assert APART.key != replace(APART, sharing=Sharing()).key


@pytest.mark.parametrize("sharing", [{"reads": [[2]]}, {"reads": [[0]], "experts": 2}, {"towers": 8}])
def test_a_file_with_bad_sharing_is_refused(tmp_path, sharing):
    (path := tmp_path / "a.json").write_text(json.dumps(APART.to_json() | {"sharing": sharing}))
    with pytest.raises(UserError, match=r"reads|towers"):
        Architecture.load(path)
