"""Finding any network's blocks, and choosing which of its parts learn."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from store.messages.errors import UserError

__all__ = ["BlockStructure"]

_BLOCK = re.compile(r"Block|Bottleneck|Residual|SeparableConv|Layer$")


@dataclass(frozen=True)
class BlockStructure:
    """A network's `modules` in the order that they first run, and the `blocks` among them."""

    network: nn.Module
    modules: list[nn.Module]
    blocks: list[nn.Module]

    @classmethod
    def of(cls, network: nn.Module, run: Callable[[], object]) -> "BlockStructure":
        """Watch one pass. A block is an innermost member of a list whose class is named like one."""
        order: dict[nn.Module, None] = {}
        hooks = [m.register_forward_pre_hook(lambda own, _: order.setdefault(own)) for m in network.modules()]
        try:
            run()
        finally:
            for hook in hooks:
                hook.remove()
        lists = (m for m in network.modules() if isinstance(m, nn.Sequential | nn.ModuleList | nn.ModuleDict))
        named = {m for group in lists for m in group.children() if _BLOCK.search(type(m).__name__)}
        blocks = [m for m in order if m in named and len(named.intersection(m.modules())) == 1]
        return cls(network, list(order), blocks)

    def count(self, unfreeze: str, name: str) -> int:
        """How many blocks `--unfreeze` means."""
        total = len(self.blocks)
        count = {"head": 0, "half": -(-total // 2), "all": total}.get(unfreeze)
        if (count is None and int(unfreeze) > total) or (unfreeze == "half" and not total):
            raise UserError(
                f"{name} has {total} blocks up to the last layer in use, so --unfreeze cannot be {unfreeze}. "
                f"Give head, {f'1 to {total}, half, ' * bool(total)}or all."
            )
        return int(unfreeze) if count is None else count

    def learners(self, count: int, *, whole: bool) -> dict[nn.Module, int]:
        """The last `count` blocks and whatever first runs after their start, with how many blocks lie above.

        A final norm that also serves a frozen depth thus stays as it is. The head can do all that it could.
        """
        start = self.modules.index(self.blocks[-count]) if count else len(self.modules)
        found = dict.fromkeys(self.network.modules(), len(self.blocks)) if whole else {}
        above = len(self.blocks) if whole else count
        for module in self.modules[0 if whole else start :]:
            is_block = module in self.blocks
            above -= is_block
            found |= dict.fromkeys(module.modules() if is_block else [module], above)
        return found
