"""The products under autograd, and as operators that torch.compile keeps whole."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tutti.torch._communicator import Communicator, by_name
from tutti.torch._exchange import Exchange
from tutti.torch._products import BACKWARD, FORWARD, plain_gradient


class Linear(torch.autograd.Function):
    """The eager path, which takes less CPU time than the operator. `kind` is "column" or "row"."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, kind: str, exchange: Exchange) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.kind, ctx.exchange = kind, exchange
        return FORWARD[kind](exchange, inputs, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_input, needs_weight = ctx.needs_input_grad[:2]
        gradient = plain_gradient(weight) if needs_weight else None
        grads = BACKWARD[ctx.kind](ctx.exchange, grad, inputs, weight, needs_input, gradient)
        return *grads, None, None


@torch.library.custom_op("tutti::linear", mutates_args=())
def _linear(inputs: Tensor, weight: Tensor, kind: str, name: str) -> Tensor:
    return FORWARD[kind](by_name[name].exchange, inputs, weight)


@_linear.register_fake
def _linear_shape(inputs: Tensor, weight: Tensor, kind: str, name: str) -> Tensor:
    ranks = by_name[name].size
    first = inputs.size(0) * ranks if kind == "column" else inputs.size(0) // ranks
    return inputs.new_empty((first, *inputs.shape[1:-1], weight.size(0)))


@torch.library.custom_op("tutti::linear_backward", mutates_args=())
def _linear_backward(
    grad: Tensor, inputs: Tensor, weight: Tensor, kind: str, name: str, needs: list[bool]
) -> list[Tensor]:
    gradient = plain_gradient(weight) if needs[1] else None
    grads = BACKWARD[kind](by_name[name].exchange, grad, inputs, weight, needs[0], gradient)
    return [each for each in grads if each is not None]


@_linear_backward.register_fake
def _linear_backward_shapes(
    grad: Tensor, inputs: Tensor, weight: Tensor, kind: str, name: str, needs: list[bool]
) -> list[Tensor]:
    grads = inputs.new_empty(inputs.shape), torch.empty_like(weight)
    return [each for each, needed in zip(grads, needs, strict=True) if needed]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.names = inputs[2:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs = list(ctx.needs_input_grad[:2])
    grads = iter(_linear_backward(grad, *ctx.saved_tensors, *ctx.names, needs))
    return *(next(grads) if needed else None for needed in needs), None, None


_linear.register_autograd(_differentiate, setup_context=_save)


def check_operands(kind: str, inputs: Tensor, weight: Tensor, comm: Communicator) -> None:
    """Raises now for operands that would make a product fail in the middle of a collective."""
    comm.check_device(inputs)
    comm.check_device(weight)
    if inputs.dim() < 2 or weight.dim() != 2 or inputs.size(-1) != weight.size(1):
        shapes = f"{tuple(inputs.shape)} and {tuple(weight.shape[::-1])}"
        raise ValueError(f"the shapes are {shapes}, expected [rows, ..., k] and [k, n]")
    if inputs.numel() == 0 or weight.numel() == 0:
        raise ValueError("a tensor has no elements, expected at least one")
    if inputs.dtype != weight.dtype:
        raise TypeError(f"the tensors are of {inputs.dtype} and {weight.dtype}, expected one type")
    if kind == "row":
        comm.share_of(inputs.size(0))


def autocast(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if not torch.is_autocast_enabled(inputs.device.type):
        return inputs, weight
    dtype = torch.get_autocast_dtype(inputs.device.type)
    return inputs.to(dtype), weight.to(dtype)


def linear(kind: str, inputs: Tensor, weight: Tensor, comm: Communicator) -> Tensor:
    inputs, weight = autocast(inputs, weight)
    check_operands(kind, inputs, weight, comm)
    out: Tensor
    if torch.compiler.is_compiling():
        out = _linear(inputs, weight, kind, comm.name)
    else:
        out = Linear.apply(inputs, weight, kind, comm.exchange)
    return out


def all_gather_matmul(shard: Tensor, matrix: Tensor, comm: Communicator) -> Tensor:
    """`torch.cat(the ranks' shards) @ matrix`, with each shard multiplied as it arrives.

    `shard` is [rows, ..., k] and `matrix` is [k, n]; pass `weight.t()` for a linear layer's.
    """
    return linear("column", shard, matrix.transpose(0, -1), comm)


def matmul_reduce_scatter(inputs: Tensor, matrix: Tensor, comm: Communicator) -> Tensor:
    """This rank's rows of the sum of the ranks' `inputs @ matrix`, each sent as it is produced.

    `inputs` is [rows of all ranks, ..., k] and `matrix` is [k, n].
    """
    return linear("row", inputs, matrix.transpose(0, -1), comm)
