"""Finding the blocks of any network, and choosing which of its modules are trained."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from store.messages.errors import UserError

__all__ = ["BlockStructure"]

_BLOCK_CLASS_NAME = re.compile(r"Block|Bottleneck|Residual|SeparableConv|Layer$")


@dataclass(frozen=True)
class BlockStructure:
    """The order in which the parts of a network run.

    Attributes
    ----------
    network : Module
        The network.
    modules : list of Module
        Its modules, in the order in which they first run.
    blocks : list of Module
        The blocks among them, such as transformer layers or residual blocks, in the same order.
    """

    network: nn.Module
    modules: list[nn.Module]
    blocks: list[nn.Module]

    @classmethod
    def trace(cls, network: nn.Module, run: Callable[[], object]) -> "BlockStructure":
        """Return the structure of `network`, by watching the forward pass that `run` makes.

        A block is an item of a container, such as `nn.Sequential`, whose class is named like a block and
        which holds no other such module.
        """
        modules = _modules_in_running_order(network, run)
        candidates: set[nn.Module] = set()
        for container in network.modules():
            if isinstance(container, nn.Sequential | nn.ModuleList | nn.ModuleDict):
                candidates.update(filter(_is_named_like_a_block, container.children()))
        innermost = {module for module in candidates if candidates.intersection(module.modules()) == {module}}
        return cls(network, modules, [module for module in modules if module in innermost])

    def count_unfrozen(self, unfreeze: str, backbone_name: str) -> int:
        """Return the number of blocks that a value of `--unfreeze` means, or refuse a value too large."""
        total = len(self.blocks)
        if unfreeze == "head":
            return 0
        if unfreeze == "all":
            return total
        if unfreeze == "half":
            if total:
                return math.ceil(total / 2)
        elif int(unfreeze) <= total:
            return int(unfreeze)
        choices = f"head, 1 to {total}, half, or all" if total else "head, or all"
        raise UserError(
            f"{backbone_name} has {total} blocks up to the last layer in use, so --unfreeze cannot be "
            f"{unfreeze}. Give {choices}."
        )

    def unfrozen_modules(self, count: int, *, everything: bool) -> dict[nn.Module, int]:
        """Return the modules to train, each with the number of blocks above it, nearer to the output.

        They are the whole network with `everything`. Otherwise they are the last `count` blocks, and any
        module that first runs after the start of those. So a final norm that is also applied to a frozen
        block's output stays frozen, which loses nothing, since the head can learn the same rescaling.
        """
        if everything:
            start = 0
            blocks_above = len(self.blocks)
            unfrozen = dict.fromkeys(self.network.modules(), blocks_above)
        else:
            start = self.modules.index(self.blocks[-count]) if count else len(self.modules)
            blocks_above = count
            unfrozen = {}
        for module in self.modules[start:]:
            if module in self.blocks:
                blocks_above -= 1
                unfrozen |= dict.fromkeys(module.modules(), blocks_above)
            else:
                unfrozen[module] = blocks_above
        return unfrozen


def _modules_in_running_order(network: nn.Module, run: Callable[[], object]) -> list[nn.Module]:
    """Return the modules of `network` that `run` calls, in the order of their first calls."""
    called: list[nn.Module] = []

    def record(module: nn.Module, inputs: object) -> None:
        called.append(module)

    hooks = [module.register_forward_pre_hook(record) for module in network.modules()]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return list(dict.fromkeys(called))


def _is_named_like_a_block(module: nn.Module) -> bool:
    return _BLOCK_CLASS_NAME.search(type(module).__name__) is not None
