"""The network that is fine-tuned: a backbone, its pools, and a linear head on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from embedder.models.backbone import Backbone
from embedder.models.network import Network
from heads.stats.tensors import Tensors
from heads.tuning.training.blocks import BlockStructure

__all__ = ["FrozenOutput", "TrainableNetwork"]

# The largest relative error that resuming from the cached half-precision tokens may cause in a column.
_CACHE_TOLERANCE = 0.01


class FrozenOutput(NamedTuple):
    """The output of the frozen part of a network, which can be cached since training never changes it.

    Attributes
    ----------
    tokens : Tensor
        The output of the last frozen block, in half precision. It is empty if no block is trained.
    columns : Tensor
        Those of the head's columns that depend on frozen weights only, joined end to end.
    """

    tokens: Tensor
    columns: Tensor


class _BlockShapes(NamedTuple):
    """The shapes of a block's first input and of its output, each None if that is not a tensor."""

    input: Any
    output: Any


class TrainableNetwork(nn.Module):
    """A backbone with a linear head, which gives logits from pictures or from their `FrozenOutput`.

    `head` has the starting tensors of a probe on `columns`, and `unfreeze` is the value of `--unfreeze`.

    Attributes
    ----------
    network : Network
        The backbone and its pools.
    columns : list of str
        The columns that the head reads.
    precision : torch.dtype
        The type in which the backbone's products run. Weights, pools and the head stay in float32.
    weight, bias, mean, scale : Tensor
        The head, whose logits are weight (x − mean) / scale + bias. Only the first two are trained.
    block_structure : BlockStructure
        The backbone's blocks.
    unfrozen : int
        The number of blocks that are trained, counted from the last.
    unfrozen_modules : dict of Module to int
        The modules that are trained, each with the number of blocks above it.
    can_cache : bool
        Whether `FrozenOutput` can be given in place of pictures.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, backbone: Backbone, size: int, columns: Sequence[str], head: Tensors, unfreeze: str
    ) -> None:
        super().__init__()
        layers, pools = zip(*(name.split(".") for name in columns), strict=True)
        self.network = Network(backbone, size, 1, [int(layer) for layer in layers], pools)
        self.columns = list(columns)
        self.precision = torch.float32
        self.weight = nn.Parameter(torch.tensor(head["weight"]))
        self.bias = nn.Parameter(torch.tensor(head["bias"]))
        self.register_buffer("mean", torch.tensor(head["mean"]))
        self.register_buffer("scale", torch.tensor(head["scale"]))

        # The structure of any backbone is found by running it on one random picture.
        example = 255 * torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        self.block_structure = BlockStructure.trace(self.network.layer_outputs, lambda: self._pool(example))
        blocks = self.block_structure.blocks
        self.unfrozen = self.block_structure.count_unfrozen(unfreeze, backbone.name)
        self.unfrozen_modules = self.block_structure.unfrozen_modules(
            self.unfrozen, everything=unfreeze == "all"
        )
        for module in self.unfrozen_modules:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_()
        self._frozen_blocks = blocks[: len(blocks) - self.unfrozen]

        self._shapes: dict[nn.Module, _BlockShapes] = {}
        with _forward_hooks(blocks, self._record_shapes):
            pooled = self._pool(example)
        self._frozen_column_widths = {
            name: pooled[name].shape[1] for name in columns if not pooled[name].requires_grad
        }
        self._freeze_unused_parameters(self._logits(pooled))
        self.can_cache = unfreeze != "all" and self._can_resume(example, pooled)

    def forward(self, inputs: Tensor | FrozenOutput) -> Tensor:
        """Return the logits of a batch of pictures, or of their frozen output."""
        pooled = self._pool_from_frozen(inputs) if isinstance(inputs, FrozenOutput) else self._pool(inputs)
        return self._logits(pooled)

    @torch.no_grad()
    def frozen(self, pictures: Tensor) -> FrozenOutput:
        """Run the frozen part of the network on `pictures`, and return its output as it is cached."""
        empty = pictures.new_zeros(len(pictures), 0)
        tokens = empty

        def keep_tokens(block: nn.Module, inputs: Any, output: Tensor) -> None:
            nonlocal tokens
            tokens = output.clone()

        with ExitStack() as stack:
            if self.unfrozen:
                stack.enter_context(_forward_hooks(self._frozen_blocks[-1:], keep_tokens))
                # The unfrozen blocks' output is not used, so those that keep their input's shape are skipped.
                for block, shapes in self._shapes.items():
                    if shapes.input == shapes.output and block in self.unfrozen_modules:
                        stack.enter_context(_replacing_forward(block, _identity))
            pooled = self._pool(pictures)
        columns = torch.cat([empty.float(), *(pooled[name] for name in self._frozen_column_widths)], 1)
        half_precision = torch.bfloat16 if self.precision == torch.bfloat16 else torch.float16
        return FrozenOutput(tokens.to(half_precision), columns)

    def learning(self, *, on: bool, batch_statistics: bool = False) -> None:
        """Switch the unfrozen modules into or out of training mode, for dropout and stochastic depth.

        Batch norms enter training mode only with `batch_statistics`.
        """
        for module in self.unfrozen_modules:
            module.training = on and (batch_statistics or not isinstance(module, _BatchNorm))

    def unfrozen_batch_norms(self) -> list[nn.Module]:
        """Return the batch-norm layers in the part that is trained."""
        return [module for module in self.unfrozen_modules if isinstance(module, _BatchNorm)]

    def trainable_state(self) -> dict[str, Tensor]:
        """Return the tensors that training can change: the unfrozen parameters, and all buffers."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }

    def head_tensors(self) -> Tensors:
        """Return the linear head as the tensors of a probe."""
        return {
            name: getattr(self, name).detach().cpu().numpy() for name in ("mean", "scale", "weight", "bias")
        }

    @torch.no_grad()
    def count_flop(self) -> int:
        """Return the operations for one view of one picture. A multiplication and an addition are two."""
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self._pool(self.mean.new_zeros(1, 3, self.network.size, self.network.size))
        return counter.get_total_flops()

    def _pool(self, pictures: Tensor) -> dict[str, Tensor]:
        """Run the backbone on `pictures`, and return the pooled features by column."""
        mixed = self.precision != torch.float32
        with torch.autocast(pictures.device.type, self.precision if mixed else None, enabled=mixed):
            outputs = self.network.layer_outputs(self.network.normalised(pictures))
        return self.network.pool(outputs)

    def _pool_from_frozen(self, frozen: FrozenOutput) -> dict[str, Tensor]:
        """Return the pooled features by column, without computing any frozen block.

        The backbone's own code runs on blank pictures. Meanwhile the last frozen block is made to return the
        cached tokens, and the blocks before it to return zeros.
        """
        widths = self._frozen_column_widths
        parts = frozen.columns.split(list(widths.values()), 1) if widths else ()
        frozen_columns = dict(zip(widths, parts, strict=True))
        if not self.unfrozen:
            return frozen_columns

        zero = frozen.columns.new_zeros(())
        count = len(frozen.tokens)
        outputs = {
            block: zero.expand(count, *self._shapes[block].output[1:]) for block in self._frozen_blocks
        }
        outputs[self._frozen_blocks[-1]] = frozen.tokens.float()
        blank_pictures = zero.expand(count, 3, self.network.size, self.network.size)
        with ExitStack() as stack:
            for block, output in outputs.items():
                stack.enter_context(_replacing_forward(block, _returning(output)))
            return self._pool(blank_pictures) | frozen_columns

    def _logits(self, pooled: dict[str, Tensor]) -> Tensor:
        x = torch.cat([pooled[name] for name in self.columns], 1)
        return nn.functional.linear((x - self.mean) / self.scale, self.weight, self.bias)

    def _record_shapes(self, block: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        first_input = inputs[0] if inputs else None
        self._shapes[block] = _BlockShapes(
            input=getattr(first_input, "shape", None), output=getattr(output, "shape", None)
        )

    def _freeze_unused_parameters(self, logits: Tensor) -> None:
        """Freeze the parameters on which the `logits` do not depend."""
        logits.sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        self.zero_grad()

    @torch.no_grad()
    def _can_resume(self, example: Tensor, expected: dict[str, Tensor]) -> bool:
        """Return whether the frozen output of `example` leads to the `expected` pooled features.

        It does not if the frozen part passes on more than the output of its last block.
        """
        only_tensors = all(shapes.input and shapes.output for shapes in self._shapes.values())
        if self.unfrozen and not (self._frozen_blocks and only_tensors):
            return False
        resumed = self._pool_from_frozen(self.frozen(example))
        return all(
            (resumed[name] - expected[name]).norm() <= _CACHE_TOLERANCE * expected[name].norm()
            for name in self.columns
        )


@contextmanager
def _forward_hooks(
    blocks: Sequence[nn.Module], hook: Callable[[nn.Module, Any, Any], None]
) -> Iterator[None]:
    """Call `hook` with the block, its inputs and its output whenever one of `blocks` has run."""
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block.register_forward_hook(hook))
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


def _identity(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


def _returning(output: Tensor) -> Callable[..., Tensor]:
    """Return a function that ignores its arguments and returns `output`."""
    return lambda *_, **__: output
