"""The network that is trained: a backbone, its pools, and a linear head on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from embedder.models.backbone import Backbone
from embedder.models.network import Network
from heads.stats.tensors import Tensors
from heads.tuning.training.blocks import BlockStructure

__all__ = ["FrozenOutput", "TrainableNetwork"]


class FrozenOutput(NamedTuple):
    """What the frozen part makes of pictures: its last block's `tokens`, and the `columns` it settles."""

    tokens: Tensor
    columns: Tensor


class TrainableNetwork(nn.Module):
    """Logits from pictures, or from their `FrozenOutput`. `head` has the tensors of a probe.

    `precision` is what the backbone's products run in. Weights, pools and the head stay in float32.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, backbone: Backbone, size: int, columns: Sequence[str], head: Tensors, unfreeze: str
    ) -> None:
        super().__init__()
        layers, pools = zip(*(name.split(".") for name in columns), strict=True)
        self.network = Network(backbone, size, 1, [int(layer) for layer in layers], pools)
        self.columns, self.precision = list(columns), torch.float32
        self.weight, self.bias = (nn.Parameter(torch.tensor(head[name])) for name in ("weight", "bias"))
        for name in ("mean", "scale"):
            self.register_buffer(name, torch.tensor(head[name]))
        example = 255 * torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        self.anatomy = BlockStructure.of(self.network.depths, lambda: self._pooled(example))
        self.unfrozen = self.anatomy.count(unfreeze, backbone.name)
        self.learners = self.anatomy.learners(self.unfrozen, whole=unfreeze == "all")
        for module in self.learners:
            for weight in module.parameters(recurse=False):
                weight.requires_grad_()
        self._skipped = self.anatomy.blocks[: len(self.anatomy.blocks) - self.unfrozen]
        self._shapes: dict[nn.Module, tuple[Any, Any]] = {}

        def note(block: nn.Module, given: Any, out: Any) -> None:
            self._shapes[block] = getattr(next(iter(given), None), "shape", None), getattr(out, "shape", None)

        with _watching(self.anatomy.blocks, note):
            pooled = self._pooled(example)
        self._settled = {name: pooled[name].shape[1] for name in columns if not pooled[name].requires_grad}
        self._freeze_unused(self._logits(pooled))
        self.can_cache = unfreeze != "all" and self._replays(example, pooled)

    def forward(self, given: Tensor | FrozenOutput) -> Tensor:
        return self._logits(self._resumed(given) if isinstance(given, FrozenOutput) else self._pooled(given))

    @torch.no_grad()
    def frozen(self, pictures: Tensor) -> FrozenOutput:
        """Tokens are in half precision, as they are cached."""
        kept = [pictures.new_zeros(len(pictures), 0)]
        with ExitStack() as stack:
            if self.unfrozen:
                stack.enter_context(
                    _watching(self._skipped[-1:], lambda _, __, out: kept.append(out.clone()))
                )
                # A block that keeps its input's shape need not run: what follows it is not used.
                for block, (before, after) in self._shapes.items():
                    if before == after and block in self.learners:
                        stack.enter_context(_replacing_forward(block, lambda x, *_, **__: x))
            pooled = self._pooled(pictures)
        columns = torch.cat([kept[0].float(), *(pooled[name] for name in self._settled)], 1)
        return FrozenOutput(
            kept[-1].to(torch.bfloat16 if self.precision == torch.bfloat16 else torch.float16), columns
        )

    def learning(self, *, on: bool, batch_statistics: bool = False) -> None:
        """Switch dropout and stochastic depth in the unfrozen part, and perhaps its batch norms."""
        for module in self.learners:
            module.training = on and (
                batch_statistics or not isinstance(module, nn.modules.batchnorm._BatchNorm)
            )

    def changing(self) -> dict[str, Tensor]:
        """The tensors that training can change."""
        state = self.state_dict(keep_vars=True)
        return {n: t.detach() for n, t in state.items() if t.requires_grad or not isinstance(t, nn.Parameter)}

    def head(self) -> Tensors:
        """The linear head, as a probe has it."""
        return {
            name: getattr(self, name).detach().cpu().numpy() for name in ("mean", "scale", "weight", "bias")
        }

    @torch.no_grad()
    def operations(self) -> int:
        """For one view of one picture, counting a multiplication and an addition as two."""
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self._pooled(self.mean.new_zeros(1, 3, self.network.size, self.network.size))
        return counter.get_total_flops()

    def _pooled(self, pictures: Tensor) -> dict[str, Tensor]:
        mixed = self.precision != torch.float32
        with torch.autocast(pictures.device.type, self.precision if mixed else None, enabled=mixed):
            depths = self.network.depths(self.network.normalised(pictures))
        return self.network.pool(depths)

    def _resumed(self, given: FrozenOutput) -> dict[str, Tensor]:
        """The frozen blocks answer from memory, so that the model's own code can run the rest."""
        parts = given.columns.split(list(self._settled.values()), 1) if self._settled else ()
        settled = dict(zip(self._settled, parts, strict=True))
        if not self.unfrozen:
            return settled
        blank, count, side = given.columns.new_zeros(()), len(given.tokens), self.network.size
        answers = {block: blank.expand(count, *self._shapes[block][1][1:]) for block in self._skipped}
        with ExitStack() as stack:
            for block, answer in (answers | {self._skipped[-1]: given.tokens.float()}).items():
                stack.enter_context(_replacing_forward(block, _returning(answer)))
            return self._pooled(blank.expand(count, 3, side, side)) | settled

    def _logits(self, pooled: dict[str, Tensor]) -> Tensor:
        joined = torch.cat([pooled[name] for name in self.columns], 1)
        return nn.functional.linear((joined - self.mean) / self.scale, self.weight, self.bias)

    def _freeze_unused(self, logits: Tensor) -> None:
        logits.sum().backward()
        for weight in self.parameters():
            weight.requires_grad_(weight.grad is not None)
        self.zero_grad()

    @torch.no_grad()
    def _replays(self, example: Tensor, truth: dict[str, Tensor]) -> bool:
        """Not if the frozen part hands on more than its last block's output."""
        if self.unfrozen and not (self._skipped and all(all(shapes) for shapes in self._shapes.values())):
            return False
        found = self._resumed(self.frozen(example))
        return all((found[name] - truth[name]).norm() <= 0.01 * truth[name].norm() for name in self.columns)


@contextmanager
def _watching(blocks: Sequence[nn.Module], see: Callable[[nn.Module, Any, Any], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block.register_forward_hook(see))
        yield


@contextmanager
def _replacing_forward(block: nn.Module, forward: Callable[..., Tensor]) -> Iterator[None]:
    """Run `forward` in place of a block's own computation. The hooks on the block still run."""
    attributes = vars(block)
    before = attributes.get("forward")
    attributes["forward"] = forward
    try:
        yield
    finally:
        del attributes["forward"]
        if before is not None:
            attributes["forward"] = before


def _returning(answer: Tensor) -> Callable[..., Tensor]:
    return lambda *_, **__: answer
