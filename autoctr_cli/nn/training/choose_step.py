"""Pick the fastest training step that can train a given network. No other module imports `nn.fused`."""

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.training.loss import Loss
from autoctr_cli.nn.training.optimisers import make_optimisers
from autoctr_cli.nn.training.packing import longest_batch
from autoctr_cli.nn.training.step import AutogradStep, TrainStep


def choose_step(network: Network, loss: Loss, recipe: Recipe, hardware: Hardware) -> TrainStep:
    """Return a step, with new optimisers, that trains `network` to minimise `loss`.

    It is the fused step if that supports the device, the threads, and every module and optimiser. Otherwise
    it is the autograd step, which on a CPU still gets whichever compiled optimisers there are. The loss plays
    no part in the choice. The network must already be on its device.
    """
    if not network.table.is_cpu:
        return AutogradStep(network, loss, make_optimisers(network, recipe), hardware)

    # These are imported late, because they load numba, which is slow and of no use on a GPU.
    from autoctr_cli.nn.fused.optimisers import compiled_optimisers
    from autoctr_cli.nn.fused.step import FusedStep

    batch_lookups = longest_batch(recipe.batch_size) * network.plan.features.lookups
    optimisers = make_optimisers(network, recipe, replacements=compiled_optimisers(batch_lookups))
    if FusedStep.supports(network, optimisers, hardware):
        return FusedStep(network, loss, optimisers, hardware, recipe.batch_size)
    return AutogradStep(network, loss, optimisers, hardware)
