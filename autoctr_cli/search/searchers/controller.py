"""The policy of the RL searcher: an LSTM that writes an architecture block by block (Appendix B.1, Figure 8).

The policy works on *genomes*. A genome is an integer tensor [slots, genes] with one row for each block. Each
gene is one categorical choice, and a row holds them in this order:

1. The block's type, counted from 1. Type 0 is the empty block, which ends the genome.
2. Its raw inputs, as a position in `space.raw_choices`, where 0 is none.
3. One link gene for each block that might precede it, which is 1 if it reads that block.
4. One gene for each option of each block type, as a position among that option's values.
5. Items 2 and 3 again for a second input set, if any block type in the space takes two.

A gene is *active* if it affects the architecture, and inactive genes are 0. For example, an option of another
block type is inactive, and so is a link to a later block. Every block before the end has an input. So each
genome stands for one architecture, with its blocks in one of their topological orders.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.nn.blocks.base import Option
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.aware import AwareGenes
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.space import Space

# Positions in a genome's row. Those after the links depend on the space.
_TYPE_GENE = 0
_RAW_GENE = 1
_FIRST_LINK_GENE = 2
# Values of a gene.
_EMPTY_TYPE = 0
_NO_RAW_INPUT = 0
_LINKED = 1

_INITIAL_END_PROBABILITY = 0.1  # per slot; an untrained policy then builds as many blocks as random search
_INITIAL_DROPPED_COLUMNS = 0.25  # how many columns an untrained policy leaves out, on average
_FORBIDDEN_LOGIT = -1e9  # finite, because -inf would make the entropy NaN


class _OptionGene(NamedTuple):
    """The gene that sets one option of one block type."""

    type_number: int  # the value of the type gene under which this gene is active
    name: str
    values: tuple[Option, ...]


class Controller(nn.Module):
    """A probability distribution over the genomes of a space, which REINFORCE can train.

    The LSTM takes one step for each slot. Its input is the encoded block of the slot before, and zeros at the
    first. One softmax head for each gene turns its state into the next block. In a space that may leave out
    columns, each column also has an independent probability of being left out.

    `size` is the width of both the block encoding and the LSTM's state. The initial weights are always the
    same, so the policy depends only on the trials that it has learnt from.

    Example::

        controller = Controller(space, size=10)
        genomes = controller.sample(8, rng)  # [8, slots, genes]
        log_probabilities, entropies = controller(genomes)  # [8] each
        architecture = controller.architecture(genomes[0])
    """

    def __init__(self, space: Space, size: int) -> None:
        super().__init__()
        self._space = space
        self._type_names = ["", *space.types]  # by the value of the type gene
        self._takes_two_sets = torch.tensor([False, *(kind.two_sets for kind in space.types.values())])
        self._option_genes = [
            _OptionGene(type_number, name, values)
            for type_number, kind in enumerate(space.types.values(), 1)
            for name, values in kind.genes.items()
        ]
        self._option_types = torch.tensor([gene.type_number for gene in self._option_genes], dtype=torch.long)
        self._base_blocks = len(space.root.blocks)
        self._link_count = self._base_blocks + space.slots - 1  # no block can read the last slot
        self._first_option_gene = _FIRST_LINK_GENE + self._link_count
        self._second_raw_gene = self._first_option_gene + len(self._option_genes)
        self._has_second_set = bool(self._takes_two_sets.any())
        # All heads are padded to the same number of choices. This mask [genes, choices] marks the real ones.
        choice_counts = self._choice_counts()
        self._is_choice = torch.arange(max(choice_counts)) < torch.tensor(choice_counts)[:, None]
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            self.encode = nn.Linear(self._is_choice.numel(), size, bias=False)
            self.lstm = nn.LSTM(size, size, batch_first=True)
            self.heads = nn.Linear(size, self._is_choice.numel())
            self._initialise_heads()
        if columns := len(space.droppable):
            initial_logit = math.log(_INITIAL_DROPPED_COLUMNS / columns)
            self.drop_logits = nn.Parameter(torch.full((columns,), initial_logit))

    def forward(self, genomes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probability of each of `genomes` [batch, slots, genes], and its entropy.

        Both have shape [batch]. The entropy is summed over the heads of the genome's active genes.
        """
        encoded = self._encode_blocks(genomes)
        previous_blocks = torch.cat([torch.zeros_like(encoded[:, :1]), encoded[:, :-1]], 1)
        states, _ = self.lstm(previous_blocks)
        log_probabilities = self._logits(states, genomes).log_softmax(-1)
        chosen = log_probabilities.gather(-1, genomes[..., None])[..., 0]
        entropies = -(log_probabilities.exp() * log_probabilities).sum(-1)
        active = self._active_genes(genomes)
        return (chosen * active).sum((1, 2)), (entropies * active).sum((1, 2))

    @torch.no_grad()
    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Draw `count` genomes from the policy, and return them with shape [count, slots, genes]."""
        slots = self._space.slots
        # The argmax of logits plus Gumbel noise is a draw from their softmax. This way it comes from `rng`.
        noise = torch.from_numpy(rng.gumbel(size=(count, slots, *self._is_choice.shape))).float()
        genomes = torch.zeros(count, slots, len(self._is_choice), dtype=torch.long)
        states = torch.zeros(count, slots, self.lstm.hidden_size)
        previous_block = torch.zeros_like(states[:, :1])
        lstm_state = None
        for slot in range(slots):
            states[:, slot : slot + 1], lstm_state = self.lstm(previous_block, lstm_state)
            # Only a block with a link may go without raw inputs. So the first pass settles the links, and the
            # second, with the same noise, settles the raw inputs.
            for _ in range(2):
                genomes[:, slot] = (self._logits(states, genomes) + noise)[:, slot].argmax(-1)
                genomes *= self._active_genes(genomes)
            previous_block = self._encode_blocks(genomes[:, slot : slot + 1])
        return genomes

    def sample_drop(self, rng: np.random.Generator) -> list[str]:
        """Draw the columns to leave out, each independently of the other columns and of the blocks."""
        columns = self._space.droppable
        if not columns:
            return []
        is_dropped = rng.random(len(columns)) < self.drop_logits.detach().sigmoid().numpy()
        return [*self._space.forced_drop, *itertools.compress(columns, is_dropped)]

    def drop_log_probability(self, drop: Sequence[str]) -> Tensor | float:
        """Return the log probability that the policy leaves out exactly the columns in `drop`."""
        columns = self._space.droppable
        if not columns:
            return 0.0
        signs = torch.tensor([1.0 if column in drop else -1.0 for column in columns])
        return nn.functional.logsigmoid(signs * self.drop_logits).sum()

    def genomes(self, orders: Sequence[Sequence[Block]]) -> Tensor:
        """Encode sequences of blocks, such as `Architecture.orders` yields, as [sequences, slots, genes]."""
        genomes = np.zeros((len(orders), self._space.slots, len(self._is_choice)), np.int64)
        for genome, blocks in zip(genomes, orders, strict=True):
            for row, block in zip(genome, blocks, strict=False):
                self._write_block(row, block)
        return torch.from_numpy(genomes)

    def architecture(self, genome: Tensor, drop: Sequence[str] = ()) -> Architecture:
        """Decode one genome [slots, genes] into an architecture that leaves out the columns in `drop`."""
        return self._space.express([self._read_block(row) for row in genome.tolist()], drop)

    def _choice_counts(self) -> list[int]:
        """Return the number of choices of each gene of a row."""
        input_set = [len(self._space.raw_choices)] + [2] * self._link_count
        counts = [len(self._type_names), *input_set, *(len(gene.values) for gene in self._option_genes)]
        if self._has_second_set:
            counts += input_set
        return counts

    def _initialise_heads(self) -> None:
        """Set the heads so that the untrained policy resembles the space's own random draws."""
        self.heads.weight.zero_()
        self.heads.bias.zero_()
        bias = self.heads.bias.view(self._is_choice.shape)
        odds_of_ending = _INITIAL_END_PROBABILITY / (1 - _INITIAL_END_PROBABILITY)
        bias[_TYPE_GENE, _EMPTY_TYPE] = math.log(odds_of_ending * len(self._space.types))
        sampler = self._space.genes
        if not isinstance(sampler, AwareGenes):
            return
        # A feature-aware space does not draw uniformly: it weighs the raw inputs, and makes few links.
        raw_probabilities = sampler.chances(sampler.raw_choices, [1.0] * len(sampler.raw_choices))
        link_logit = -math.log(max(self._link_count / 2, 1))
        raw_genes = [_RAW_GENE, self._second_raw_gene] if self._has_second_set else [_RAW_GENE]
        for raw_gene in raw_genes:
            bias[raw_gene, : len(raw_probabilities)] = torch.from_numpy(raw_probabilities).log()
            bias[raw_gene + 1 : raw_gene + 1 + self._link_count, _LINKED] = link_logit

    def _write_block(self, row: np.ndarray, block: Block) -> None:
        """Fill a row of zeros [genes] with the genes of a block."""
        type_number = self._type_names.index(block.type)
        row[_TYPE_GENE] = type_number
        self._write_input_set(row[_RAW_GENE:], block.raw, block.inputs)
        if block.raw_b or block.inputs_b:
            self._write_input_set(row[self._second_raw_gene :], block.raw_b, block.inputs_b)
        options = {**self._space.types[block.type].defaults, **dict(block.options)}
        for position, gene in enumerate(self._option_genes, self._first_option_gene):
            if gene.type_number == type_number:
                row[position] = gene.values.index(options[gene.name])

    def _write_input_set(self, genes: np.ndarray, raw: tuple[str, ...], links: tuple[int, ...]) -> None:
        """Write an input set into `genes`, a view of a row that begins at the set's raw gene."""
        genes[0] = self._space.raw_choices.index(raw)
        genes[[1 + source for source in links]] = _LINKED

    def _read_block(self, row: list[int]) -> Block:
        """Return the block that a row of genes stands for."""
        option_choices = row[self._first_option_gene : self._second_raw_gene]
        options = tuple(
            (gene.name, gene.values[choice])
            for gene, choice in zip(self._option_genes, option_choices, strict=True)
            if gene.type_number == row[_TYPE_GENE]
        )
        raw, links = self._read_input_set(row[_RAW_GENE : self._first_option_gene])
        second_raw, second_links = self._read_input_set(row[self._second_raw_gene :])
        return Block(self._type_names[row[_TYPE_GENE]], raw, links, options, second_raw, second_links)

    def _read_input_set(self, genes: list[int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """Return the raw inputs and the linked blocks of an input set. A set without genes is empty."""
        raw_choice, *link_genes = genes or [_NO_RAW_INPUT]
        links = tuple(source for source, is_linked in enumerate(link_genes) if is_linked)
        return self._space.raw_choices[raw_choice], links

    def _encode_blocks(self, genomes: Tensor) -> Tensor:
        """Turn each row of `genomes` [batch, slots, genes] into an input of the LSTM [batch, slots, size]."""
        one_hot = nn.functional.one_hot(genomes, self._is_choice.shape[1])
        return self.encode(one_hot.flatten(2).float())

    def _logits(self, states: Tensor, genomes: Tensor) -> Tensor:
        """Turn the LSTM's `states` [batch, slots, size] into logits [batch, slots, genes, choices].

        Two rules forbid choices: the first block is never empty, and a block that has no link in `genomes`
        must read a raw input.
        """
        allowed = self._is_choice.repeat(*genomes.shape[:2], 1, 1)
        allowed[:, 0, _TYPE_GENE, _EMPTY_TYPE] = False
        has_link = genomes[:, :, _FIRST_LINK_GENE : self._first_option_gene].any(-1)
        allowed[:, :, _RAW_GENE, _NO_RAW_INPUT] = has_link
        logits = self.heads(states).unflatten(-1, self._is_choice.shape)
        return logits.masked_fill(~allowed, _FORBIDDEN_LOGIT)

    def _active_genes(self, genomes: Tensor) -> Tensor:
        """Return a mask [batch, slots, genes] of the genes that affect the architecture."""
        types = genomes[:, :, _TYPE_GENE]
        is_before_end = (types != _EMPTY_TYPE).cumprod(1).bool()
        active = is_before_end[..., None].repeat(1, 1, len(self._is_choice))
        # The type gene of the first empty block is active too: it is the decision to end.
        active[:, 0, _TYPE_GENE] = True
        active[:, 1:, _TYPE_GENE] = is_before_end[:, :-1]
        positions = self._base_blocks + torch.arange(self._space.slots)
        is_earlier_block = torch.arange(self._link_count) < positions[:, None]  # [slots, links]
        active[:, :, _FIRST_LINK_GENE : self._first_option_gene] &= is_earlier_block
        is_option_of_type = types[..., None] == self._option_types
        active[:, :, self._first_option_gene : self._second_raw_gene] &= is_option_of_type
        if self._has_second_set:
            active[:, :, self._second_raw_gene :] &= self._takes_two_sets[types][..., None]
            active[:, :, self._second_raw_gene + 1 :] &= is_earlier_block
        return active
