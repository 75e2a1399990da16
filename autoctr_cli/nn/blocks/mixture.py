"""One label's gate over experts that all labels share (Ma et al., 2018). Only a plan's sharing adds it."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import ConcatLinear, Product


@dataclass(frozen=True)
class Mixture(BuiltInType):
    """sum_e softmax(W b)_e a_e, where the first set a is the experts' outputs side by side."""

    two_sets = True

    experts: Counts = (4,)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        experts = int(options["experts"])
        cost = linear_cost(inputs.second.flat, experts, bias=False) + Cost(inputs.flat)
        return Shape(inputs.flat // experts, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Mixture(inputs.second.flat, int(options["experts"]))


class _Mixture(nn.Module):
    """[batch, experts x units] and the gate's inputs to [batch, units]. It starts as the experts' mean."""

    def __init__(self, inputs: int, experts: int) -> None:
        super().__init__()
        self.gate, self.product = ConcatLinear(inputs, experts, bias=False), Product()
        nn.init.zeros_(self.gate.weight)

    def forward(self, inputs: Inputs) -> Tensor:
        experts = self.gate.out_features
        shares = self.gate(*inputs.second.parts(experts)).softmax(1)
        return self.product(inputs.flat().unflatten(1, (experts, -1)), shares.unsqueeze(2)).sum(1)
