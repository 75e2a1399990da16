"""The block that mixes shared experts for one label of a multi-label network."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import ConcatLinear, Product


@dataclass(frozen=True)
class Mixture(BuiltInType):
    """One label's gate in a multi-gate mixture of experts (MMoE; Ma et al., 2018).

        a = the first set: the experts' outputs, side by side       [rows, experts, units]
        g = softmax(W flat(second set))                             [rows, experts]
        y = sum_k g_k a_k                                           [rows, units]

    An architecture cannot name this type. `make_plan` adds one such block for each label when the
    architecture's `Sharing` has experts.

    Attributes:
        experts: The numbers of experts that a block may mix.
    """

    two_sets = True

    experts: Counts = (4,)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        experts = int(options["experts"])
        cost = linear_cost(inputs.second.flat, experts, bias=False) + Cost(macs=inputs.flat)
        return Shape(inputs.flat // experts, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return ExpertMixture(inputs.second.flat, int(options["experts"]))


class ExpertMixture(nn.Module):
    """The module of a `Mixture` block, from `Inputs` to [rows, units].

    The gate's weights start at zero, so an untrained block returns the mean of the experts.
    """

    def __init__(self, gate_inputs: int, experts: int) -> None:
        super().__init__()
        self.gate = ConcatLinear(gate_inputs, experts, bias=False)
        self.product = Product()
        nn.init.zeros_(self.gate.weight)

    def forward(self, inputs: Inputs) -> Tensor:
        experts = self.gate.out_features
        shares = self.gate(*inputs.second.parts(experts)).softmax(1)
        expert_outputs = inputs.flat().unflatten(1, (experts, -1))
        return self.product(expert_outputs, shares.unsqueeze(2)).sum(1)
