"""Each block's values and gradients against naive loops."""

import itertools
from dataclasses import replace

import pytest
import torch

from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.blocks.base import Shape, Style
from autoctr_cli.nn.blocks.catalogue import block_types, buildable_types
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import Dropout

TYPES = buildable_types({})
BATCH, WIDTH = 5, 4
OPTIONS = {"attention": {"heads": 2, "layers": 2, "units": 3}, "mlp": {"units": 6, "layers": 2}}
OPTIONS |= {kind: {"units": 3} for kind in ("cross", "outer", "gate")}
SOURCES = {
    "dense": ("x",),
    "sparse": ("e",),
    "one field": ("f",),
    "mixed": ("x", "e"),
    "several of each": ("x", "e", "y", "f"),
}


def make_tensors(dtype):
    shapes = {"x": (3,), "y": (2,), "e": (4, WIDTH), "f": (1, WIDTH)}
    return {name: torch.randn(BATCH, *shape, dtype=dtype).requires_grad_() for name, shape in shapes.items()}


def shape(tensors, sources):
    dense, fields = (sum(tensors[s].shape[1] for s in sources if tensors[s].dim() == d) for d in (2, 3))
    return Shape(dense, fields, WIDTH)


def build(kind, tensors, sources, second=()):
    inputs = replace(shape(tensors, sources), b=shape(tensors, second) if second else None)
    options, _ = TYPES[kind].split_options(OPTIONS.get(kind, {}))
    return TYPES[kind].build(inputs, options, Style()).to(tensors["x"].dtype)


def aligned(module, dense, fields):
    return fields + ([module.project.weight @ torch.cat(dense) + module.project.bias] if dense else [])


def naive_fm(module, dense, fields):
    vectors = aligned(module, dense, fields)
    return (sum(v.sum() for v in vectors) + sum(a @ b for a, b in itertools.combinations(vectors, 2)))[None]


def naive_dp(module, dense, fields):
    if not fields:
        return torch.cat(dense) ** 2
    vectors = aligned(module, dense, fields)
    return torch.stack([vectors[i] @ vectors[j] for j in range(len(vectors)) for i in range(j + 1)])


def naive_mlp(module, dense, fields):
    x = torch.cat(dense + fields)
    for layer in (module, *module.above):
        x = (layer.linear.weight @ x + layer.linear.bias).clamp(min=0)
    return x


def naive_cat(module, dense, fields):
    return torch.cat(dense + fields)


def resized(layer, parts):
    return layer.weight @ torch.cat(parts) if len(torch.cat(parts)) != 3 else torch.cat(parts)


def naive_cross(module, dense, fields, second):
    a, b = resized(module.first, dense + fields), resized(module.second, second)
    return torch.outer(a, b) @ module.cross.weight + module.cross.bias + b


def naive_outer(module, dense, fields, second):
    a, b = resized(module.first[0], dense + fields), resized(module.second[0], second)
    return torch.stack([i * j for i in a for j in b])


def naive_gate(module, dense, fields, second):
    hidden = (module.hidden.weight @ torch.cat(second) + module.hidden.bias).clamp(min=0)
    scales = 2 / (1 + (-module.scales.weight @ hidden - module.scales.bias).exp())
    return torch.cat(aligned(module, dense, fields) if fields else dense) * scales


def naive_attention(module, dense, fields):
    heads, units = OPTIONS["attention"]["heads"], OPTIONS["attention"]["units"]

    def attend(own, vectors, query, key, value, residual):
        scores = torch.stack([(query @ own) @ (key @ other) / units**0.5 for other in vectors]).exp()
        mixed = sum(score * (value @ other) for score, other in zip(scores, vectors, strict=True))
        return (mixed / scores.sum() + residual @ own).clamp(min=0)

    vectors = aligned(module, dense, fields)
    for layer in module.layers:
        weights = layer.weight.view(4, heads, units, -1)
        vectors = [torch.cat([attend(v, vectors, *weights[:, h]) for h in range(heads)]) for v in vectors]
    return torch.cat(vectors)


TWO_SETS = {"cross": naive_cross, "outer": naive_outer, "gate": naive_gate}
NAIVE = {"fm": naive_fm, "dp": naive_dp, "mlp": naive_mlp, "attention": naive_attention, "cat": naive_cat}
NAIVE |= TWO_SETS


def row_by_row(kind, module, tensors, sources, second):
    def parts(sources, row):
        dense = [tensors[s][row] for s in sources if tensors[s].dim() == 2]
        return dense, [field for s in sources if tensors[s].dim() == 3 for field in tensors[s][row]]

    rows = []
    for row in range(BATCH):
        other = [list(itertools.chain(*parts(second or sources, row)))] if kind in TWO_SETS else []
        rows.append(NAIVE[kind](module, *parts(sources, row), *other))
    return torch.stack(rows)


def assert_same_values_and_gradients(blocks, bf16, second=()):
    """The `blocks`, as (type, sources), run in one forward pass and so share what they can."""
    tensors, memo = make_tensors(torch.float32 if bf16 else torch.float64), {}
    built = [(kind, build(kind, tensors, sources, second), sources) for kind, sources in blocks]
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        fast = torch.cat(
            [module(Inputs(tensors, sources, memo, second)).flatten(1) for _, module, sources in built], 1
        )
    slow = torch.cat(
        [row_by_row(kind, module, tensors, sources, second) for kind, module, sources in built], 1
    )
    assert fast.shape == slow.shape
    leaves = [*tensors.values(), *(p for _, module, _ in built for p in module.parameters())]
    upstream = torch.randn_like(slow)
    found, expected = (
        (output, *torch.autograd.grad((output * upstream).sum(), leaves, materialize_grads=True))
        for output in (fast, slow)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= (0.03 if bf16 else 1e-10) * theirs.norm()


@pytest.mark.parametrize("sources", SOURCES)
@pytest.mark.parametrize("kind", NAIVE)
def test_a_block_matches_its_naive_loop(kind, sources):
    assert_same_values_and_gradients([(kind, SOURCES[sources])], bf16=False)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(["dense", "sparse", "mixed"], 2)))
@pytest.mark.parametrize("kind", TWO_SETS)
def test_a_block_with_two_input_sets_matches_its_naive_loop(kind, first, second):
    assert_same_values_and_gradients([(kind, SOURCES[first])], bf16=False, second=SOURCES[second])


@pytest.mark.parametrize(("own", "expected"), [("recipe", 0.2), (0.0, 0.0), (0.4, 0.4)])
def test_an_mlp_has_its_own_dropout_or_the_recipes(own, expected):
    module = TYPES["mlp"].build(Shape(3, 0, 4), {"units": 2, "layers": 2, "dropout": own}, Style(dropout=0.2))
    assert [layer.rate for layer in module.modules() if isinstance(layer, Dropout)] == [expected] * 2


@pytest.mark.parametrize("sources", SOURCES)
@pytest.mark.parametrize("kind", ["fm", "dp"])
def test_a_block_in_bf16_stays_near_its_naive_loop(kind, sources):
    assert_same_values_and_gradients([(kind, SOURCES[sources])], bf16=True)


@pytest.mark.parametrize("bf16", [False, True])
def test_blocks_that_share_terms_still_match_their_naive_loops(bf16):
    sources = [*SOURCES.values(), ("y", "e"), ("e",)]
    assert_same_values_and_gradients(list(itertools.product(["fm", "dp"], sources)), bf16)


def test_two_blocks_over_the_same_embeddings_compute_one_gram_matrix():
    tensors, memo = make_tensors(torch.float32), {}
    first, second = (build("dp", tensors, ("e",))(Inputs(tensors, ("e",), memo)) for _ in range(2))
    assert first is second


def test_dropout_zeroes_its_share_keeps_the_mean_and_varies():
    dropout, ones = Dropout(0.25), torch.ones(200, 100)
    first = dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    assert ((first == 0) & (dropout(ones) == 0)).float().mean().item() == pytest.approx(0.25**2, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


def test_a_block_type_is_configured_by_name_or_by_class():
    types = block_types(
        {"mlp": {"units": [8]}, "wide": {"kind": "autoctr_cli.nn.blocks.mlp:Mlp", "units": [9]}}
    )
    assert [kind.genes for kind in types.values()] == [{"units": (8,)}, {"units": (9,)}]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"mpl": {}}, "Did you mean 'mlp'"),
        ({"mlp": {"units": []}}, "units"),
        ({"fm": {"units": [8]}}, "units"),
        ({"own": {"kind": "pathlib:Path"}}, "not a BlockType"),
    ],
)
def test_a_bad_block_config_is_refused_by_key(config, problem):
    with pytest.raises(UserError, match=rf"blocks\.types\.{next(iter(config))}.*{problem}"):
        block_types(config)
