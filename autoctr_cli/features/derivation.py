"""Turn a data set's encoded rows into those of one member, which has a `FeatureSet` of its own.

The member's rows have an encoder of their own too, so a learner trains on them as on any data set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.checked import Checked, Count, Natural
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.derived import MemberDerived
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.graph_feature import GraphState


@dataclass(frozen=True)
class FittedSizes(Checked):
    """The sizes that a member's tables were fitted with, which it keeps when an update grows the encoder."""

    crosses: tuple[Count, ...] = ()  # of each of its own crosses
    values: dict[str, Natural] = field(default_factory=dict)  # how many it knows, by `Vocabulary.key`


class Derivation(nn.Module):
    """Picks a member's columns from the encoded rows, and appends those of its graph features.

    It finds every column by name, so a member scores alike under any encoder that holds its features.

    Example::

        train = fit_derivation(store.encoder, FeatureSet(ramps=16), store.rows("train"))
        member_rows = train.derivation(store.rows("valid").take())
    """

    def __init__(
        self,
        encoder: Encoder,
        features: FeatureSet,
        states: Mapping[str, GraphState],
        sizes: FittedSizes | None = None,
    ) -> None:
        """`states` has the state of each of the set's graph features, by the name of its family."""
        super().__init__()
        self.features = features
        self.is_needed = needs_derivation(encoder, features)
        self.states = dict(states)
        self.modules_of_states = nn.ModuleDict(states)  # so that torch moves, exports and lists their buffers
        self.encoder = member_encoder(encoder, features, sizes)
        crosses = self.encoder.derived.crosses[len(encoder.derived.crosses) :]
        self.sizes = replace(sizes or FittedSizes(), crosses=tuple(cross.size for cross in crosses))
        graph_features = features.graph_features(encoder)
        # The columns whose values it looks up, which the model's encoder must keep with all their ids.
        self.reads = {name for feature in (*graph_features, *crosses) for name in feature.reads().key}
        computed = {column for feature in graph_features for column in feature.columns()}
        layout = self.encoder.layout
        if layout.relative_count:  # these know their numbers by place, so none may be taken away
            self.reads.update(encoder.numbers)
        picked = encoder.layout.number_positions(
            column for column in layout.numbers if column not in computed
        )
        self._numbers = _selection(picked, encoder.widths[0])
        self._slots = _selection(encoder.layout.slot_positions(layout.slots), encoder.widths[2])

    @classmethod
    def restore(
        cls,
        encoder: Encoder,
        features: FeatureSet,
        tensors: Mapping[str, Tensor],
        sizes: FittedSizes | None = None,
    ) -> "Derivation":
        """Build a derivation from its stored `tensors`. Any that are not its own are ignored."""
        states = {}
        for feature in features.graph_features(encoder):
            prefix = f"{feature.family()}."
            names = (name for name in tensors if name.startswith(prefix))
            buffers = {name.removeprefix(prefix): tensors[name] for name in names}
            states[feature.family()] = feature.restore(encoder, buffers)
        return cls(encoder, features, states, sizes)

    def tensors(self) -> dict[str, Tensor]:
        """Return what its states have learnt, under names such as `counts.sums`."""
        return dict(self.modules_of_states.state_dict())

    @property
    def cost(self) -> Cost:
        """What its states add to the member's cost."""
        return sum((state.cost for state in self.states.values()), Cost())

    def forward(self, encoded: Encoded, given: Mapping[str, Tensor] | None = None) -> Encoded:
        """Return the member's rows. Training rows come with the columns `given` by each family's `fit`."""
        given = given or {}
        dense = torch.as_tensor(encoded.dense)
        ids = torch.as_tensor(encoded.ids)
        parts = [dense if self._numbers is None else dense.index_select(1, self._numbers)]
        parts += [given[name] if name in given else state(encoded) for name, state in self.states.items()]
        parts = [part for part in parts if part.shape[1]] or parts  # ONNX cannot join an empty part
        return encoded._replace(
            dense=torch.cat(parts, 1) if len(parts) > 1 else parts[0],
            ids=ids if self._slots is None else ids.index_select(1, self._slots),
        )

    def observe(self, rows: Rows, amounts: np.ndarray) -> None:
        """Pass an update's new rows to each state, as `GraphState.observe` describes."""
        for state in self.states.values():
            state.observe(rows, amounts)


def needs_derivation(encoder: Encoder, features: FeatureSet) -> bool:
    """Tell whether a member with these features reads anything else than the encoded rows as they are."""
    return bool(features or encoder.texts) or encoder.derived.has_added_features


def member_encoder(encoder: Encoder, features: FeatureSet, sizes: FittedSizes | None = None) -> Encoder:
    """Return the encoder of a member's rows. It needs nothing to be fitted, so a network can be planned."""
    sizes = sizes or FittedSizes()
    crosses = features.cross_features(encoder)
    if sizes.crosses:
        crosses = [replace(cross, size=size) for cross, size in zip(crosses, sizes.crosses, strict=True)]
    design = encoder.derived.memory
    remembered = features.memory_features(design)
    derived = MemberDerived(
        crosses=(*encoder.derived.crosses, *crosses),
        sequences=encoder.derived.sequences,
        memory=design.holding(remembered) if design and remembered else None,
        computed=tuple(
            column for feature in features.graph_features(encoder) for column in feature.columns()
        ),
        pools_by_mean=features.pooling == "mean",
    )
    # The many words of a long text would slow every member, so they reach it only as their score.
    long_texts = {name for name, weights in encoder.texts.items() if not weights.is_short}
    fields = tuple(
        _first_values(field, sizes.values.get(field.key))
        for field in encoder.categorical
        if not (field.reading.kind == "words" and field.name in long_texts)
    )
    return replace(encoder, categorical=fields, derived=derived)


def _first_values(vocabulary: Vocabulary, count: int | None) -> Vocabulary:
    if count is None:
        return vocabulary
    return replace(vocabulary, values=vocabulary.values[:count], counts=vocabulary.counts[:count])


def _selection(positions: Sequence[int], width: int) -> Tensor | None:
    """Return the positions as a tensor, or None if they are all the columns in order."""
    return None if list(positions) == list(range(width)) else torch.tensor(positions).long()
