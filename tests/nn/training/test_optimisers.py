"""The fused and row-wise optimisers against torch.optim."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from autoctr_cli.nn.training.optimisers import Adam, LazyL2, SparseAdam, WholeTableAdam, table_optimiser_type

RATES = [0.01, 0.03, 0.002] * 5


def take_step(optimiser, rows, loss, lr):
    embeddings = optimiser.lookup(rows).requires_grad_()
    loss(embeddings).backward()
    optimiser.step(embeddings.grad, lr)


def take_torch_step(optimiser, loss, lr):
    optimiser.param_groups[0]["lr"] = lr
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_adam_follows_torch_adamw(decay):
    def loss(weights):
        return (weights[0] @ weights[1]).sin().sum()

    ours = [torch.randn(4, 3, requires_grad=True), torch.randn(3, requires_grad=True)]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    adam, reference = Adam(ours, decay), torch.optim.AdamW(theirs, weight_decay=decay)
    for lr in RATES:
        loss(ours).backward()
        adam.step(lr)
        take_torch_step(reference, loss(theirs), lr)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("scale", [1.0, 1e-7], ids=["large gradients", "gradients near epsilon"])
@pytest.mark.parametrize("sparse", [True, False], ids=["sparse", "whole table"])
def test_a_table_optimiser_follows_torch_with_repeated_and_idle_rows(sparse, scale):
    def loss(embeddings):
        return scale * embeddings.sum(1).sin().sum()

    ours, l2 = torch.randn(30, 4), 0.05 * scale
    theirs = ours.clone().requires_grad_()
    optimiser = SparseAdam(ours) if sparse else WholeTableAdam(ours, l2)
    reference = torch.optim.SparseAdam([theirs]) if sparse else torch.optim.Adam([theirs], weight_decay=l2)
    for lr in RATES:
        rows = torch.randint(25, (8, 3), dtype=torch.int32)
        take_step(optimiser, rows, loss, lr)
        take_torch_step(reference, loss(embedding(rows.long(), theirs, sparse=sparse)), lr)
    torch.testing.assert_close(ours, theirs.detach())


def test_lazy_l2_writes_only_the_rows_of_the_batch_until_it_is_flushed():
    table = torch.randn(50, 4)
    optimiser, start = LazyL2(table, 0.05), table.clone()
    for lr in RATES:
        rows, before = torch.randint(40, (4, 2)), table.clone()
        take_step(optimiser, rows, lambda embeddings: embeddings.sin().sum(), lr)
        assert (table != before).any(1).nonzero().flatten().tolist() == rows.unique().tolist()
    current = optimiser.lookup(torch.arange(50)[:, None])[:, 0]
    optimiser.flush()
    assert (table[40:].abs() < start[40:].abs()).all()
    torch.testing.assert_close(table, current)
    optimiser.flush()
    torch.testing.assert_close(table, current)


def test_lazy_l2_ends_near_adam_on_the_whole_table():
    size, steps, l2 = 400, 500, 0.002
    batches = torch.multinomial(1 / torch.arange(1, size + 1), steps * 64 * 2, True).view(steps, 64, 2)
    labels = torch.bernoulli(torch.randn(size)[batches].sum(2).sigmoid())
    start = 0.01 * torch.randn(size, 2)

    def fit(make):
        table = start.clone()
        optimiser = make(table)
        for step, (rows, targets) in enumerate(zip(batches, labels, strict=True)):

            def loss(embeddings, targets=targets):
                return binary_cross_entropy_with_logits(embeddings.sum((1, 2)), targets)

            take_step(optimiser, rows, loss, 0.02 * (1 - step / steps))
        optimiser.flush()
        return table

    exact = fit(lambda table: WholeTableAdam(table, l2))
    assert (fit(lambda table: LazyL2(table, l2)) - exact).norm() < 0.1 * exact.norm()
    assert (fit(SparseAdam) - exact).norm() > 0.5 * exact.norm()


def test_the_whole_table_is_updated_only_when_it_is_small():
    chosen = [table_optimiser_type(rows, l2, 100) for rows, l2 in [(50, 0), (50, 1), (5000, 1)]]
    assert chosen == [SparseAdam, WholeTableAdam, LazyL2]
