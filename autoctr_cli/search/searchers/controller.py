"""The recurrent policy of the RL searcher: one step per block, and one head per gene."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.aware import AwareGenes
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.space import Space

# A block's genes: its type, its raw inputs, its links, its options, and the raw inputs and links of set b.
_TYPE, _RAW, _LINKS = 0, 1, 2
_EMPTY = _NO_RAW = 0
_FIRST_CHANCE_TO_END = 0.1  # an untrained policy then builds as many blocks as random search does
_FIRST_DROPS = 0.25  # the columns that it leaves out, on average
_FORBIDDEN = -1e9


class Controller(nn.Module):
    """An LSTM policy over genomes: integer tensors [batch, slots, genes], with 0 for a gene without effect.

    An empty block ends a genome, and every other block has an input. A genome is therefore an
    architecture's blocks in one of their orders.
    """

    def __init__(self, space: Space, size: int) -> None:
        super().__init__()
        self._space, self._names = space, ["", *space.types]
        kinds = enumerate(space.types.values(), 1)
        self._options = [(n, name, values) for n, kind in kinds for name, values in kind.genes.items()]
        self._fixed = len(space.root.blocks)
        self._sources = self._fixed + space.slots - 1
        self._two_sets = torch.tensor([False, *(kind.two_sets for kind in space.types.values())])
        one_set = [len(space.raw_choices), *[2] * self._sources]
        counts = [len(self._names), *one_set, *(len(values) for _, _, values in self._options)]
        self._first_option, self._raw_b = _LINKS + self._sources, len(counts)
        counts += one_set * bool(self._two_sets.any())
        self._exists = torch.arange(max(counts)) < torch.tensor(counts)[:, None]  # [genes, choices]
        self._owners = torch.tensor([number for number, _, _ in self._options], dtype=torch.long)
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            self.encode = nn.Linear(self._exists.numel(), size, bias=False)
            self.lstm = nn.LSTM(size, size, batch_first=True)
            self.heads = nn.Linear(size, self._exists.numel())
            self.heads.weight.zero_()
            self.heads.bias.zero_()
            odds = _FIRST_CHANCE_TO_END / (1 - _FIRST_CHANCE_TO_END)
            self.heads.bias[_EMPTY] = math.log(odds * len(space.types))
            self._start_aware(self.heads.bias.view(self._exists.shape))
        if columns := len(space.droppable):
            self.drops = nn.Parameter(torch.full((columns,), math.log(_FIRST_DROPS / columns)))

    def _start_aware(self, bias: Tensor) -> None:
        """In a feature-aware space, it starts with the few links and the raw inputs of a random draw."""
        if isinstance(genes := self._space.genes, AwareGenes):
            chances = genes.chances(genes.raw_choices, [1.0] * len(genes.raw_choices))
            for raw in (_RAW, self._raw_b)[: 1 + (self._raw_b < len(bias))]:
                bias[raw, : len(chances)] = torch.from_numpy(chances).log()
                bias[raw + 1 : raw + 1 + self._sources, 1] = -math.log(max(self._sources / 2, 1))

    def sample_drop(self, rng: np.random.Generator) -> list[str]:
        """Each column is left out by a choice of its own, before the first block."""
        if not (names := self._space.droppable):
            return []
        left_out = rng.random(len(names)) < self.drops.detach().sigmoid().numpy()
        return [*self._space.forced_drop, *itertools.compress(names, left_out)]

    def drop_log_chance(self, drop: Sequence[str]) -> Tensor | float:
        if not (names := self._space.droppable):
            return 0.0
        signs = torch.tensor([1.0 if name in drop else -1.0 for name in names])
        return nn.functional.logsigmoid(signs * self.drops).sum()

    def forward(self, genomes: Tensor) -> tuple[Tensor, Tensor]:
        """Each genome's log probability, and the summed entropy of the choices along it."""
        encoded = self._encoded(genomes)
        states, _ = self.lstm(torch.cat([torch.zeros_like(encoded[:, :1]), encoded[:, :-1]], 1))
        log_chances = self._logits(states, genomes).log_softmax(-1)
        chosen = log_chances.gather(-1, genomes[..., None])[..., 0]
        entropy = -(log_chances.exp() * log_chances).sum(-1)
        active = self._active(genomes)
        return (chosen * active).sum((1, 2)), (entropy * active).sum((1, 2))

    @torch.no_grad()
    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        slots = self._space.slots
        noise = torch.from_numpy(rng.gumbel(size=(count, slots, *self._exists.shape))).float()
        genomes = torch.zeros(count, slots, len(self._exists), dtype=torch.long)
        states = torch.zeros(count, slots, self.lstm.hidden_size)
        previous, memory = torch.zeros_like(states[:, :1]), None
        for slot in range(slots):
            states[:, slot : slot + 1], memory = self.lstm(previous, memory)
            for _ in range(2):  # the raw inputs on offer depend on the links, which the first pass draws
                genomes[:, slot] = (self._logits(states, genomes) + noise)[:, slot].argmax(-1)
                genomes *= self._active(genomes)
            previous = self._encoded(genomes[:, slot : slot + 1])
        return genomes

    def genomes(self, orders: Sequence[Sequence[Block]]) -> Tensor:
        genes = np.zeros((len(orders), self._space.slots, len(self._exists)), np.int64)
        for genome, blocks in zip(genes, orders, strict=True):
            for row, block in zip(genome, blocks, strict=False):
                row[_TYPE] = kind = self._names.index(block.type)
                sets = (_RAW, block.raw, block.inputs), (self._raw_b, block.raw_b, block.inputs_b)
                for gene, raw, links in sets[: 1 + bool(block.raw_b or block.inputs_b)]:
                    row[gene] = self._space.raw_choices.index(raw)
                    row[[gene + 1 + source for source in links]] = 1
                options = {**self._space.types[block.type].defaults, **dict(block.options)}
                for gene, (owner, name, values) in enumerate(self._options, self._first_option):
                    if owner == kind:
                        row[gene] = values.index(options[name])
        return torch.from_numpy(genes)

    def architecture(self, genome: Tensor, drop: Sequence[str] = ()) -> Architecture:
        blocks = []
        for row in genome.tolist():
            choices = zip(self._options, row[self._first_option : self._raw_b], strict=True)
            options = tuple((name, each[at]) for (owner, name, each), at in choices if owner == row[_TYPE])
            first, second = map(self._input_set, (row[_RAW : self._first_option], row[self._raw_b :]))
            blocks.append(Block(self._names[row[_TYPE]], *first, options, *second))
        return self._space.express(blocks, drop)

    def _input_set(self, genes: list[int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
        raw, *links = genes or [_NO_RAW]
        return self._space.raw_choices[raw], tuple(source for source, linked in enumerate(links) if linked)

    def _encoded(self, genomes: Tensor) -> Tensor:
        return self.encode(nn.functional.one_hot(genomes, self._exists.shape[1]).flatten(2).float())

    def _logits(self, states: Tensor, genomes: Tensor) -> Tensor:
        """[batch, slots, genes, choices]."""
        allowed = self._exists.repeat(*genomes.shape[:2], 1, 1)
        allowed[:, 0, _TYPE, _EMPTY] = False
        allowed[:, :, _RAW, _NO_RAW] = genomes[:, :, _LINKS : self._first_option].any(-1)
        return self.heads(states).unflatten(-1, self._exists.shape).masked_fill(~allowed, _FORBIDDEN)

    def _active(self, genomes: Tensor) -> Tensor:
        """Which genes have an effect: [batch, slots, genes]."""
        kinds, slots = genomes[:, :, _TYPE], self._space.slots
        filled = (kinds != _EMPTY).cumprod(1).bool()
        active = filled[..., None].repeat(1, 1, len(self._exists))
        active[:, 0, _TYPE], active[:, 1:, _TYPE] = True, filled[:, :-1]
        earlier = torch.arange(self._sources) < self._fixed + torch.arange(slots)[:, None]
        active[:, :, _LINKS : self._first_option] &= earlier
        active[:, :, self._first_option : self._raw_b] &= kinds[..., None] == self._owners
        if self._raw_b < len(self._exists):
            active[:, :, self._raw_b :] &= self._two_sets[kinds][..., None]
            active[:, :, self._raw_b + 1 :] &= earlier
        return active
