"""The ways in which the benchmark runs its two linear layers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti.torch import Communicator
from tutti.torch._exchange import Exchange, SerialExchange
from tutti.torch._functions import Linear, linear

ALONE, SERIAL, OVERLAPPED = "GEMMs alone", "Tutti then GEMM", "Tutti, overlapped"
USER_BUFFERS = "its own user buffers"

# Runs forward and backward, and gives the output and the gradients.
Step = Callable[[], list[Tensor]]
# Takes "column" or "row", the input and the weight.
Way = Callable[[str, Tensor, Tensor], Tensor]


def _through(exchange: Exchange) -> Way:
    return lambda kind, inputs, weight: Linear.apply(inputs, weight, kind, exchange)


def no_exchange() -> SerialExchange:
    """No communication. The products still get random rows, since zeros would run faster."""
    ranks = dist.get_world_size()
    gathered: dict[torch.dtype, Tensor] = {}

    def all_gather(rows: Tensor) -> Tensor:
        if rows.dtype not in gathered:
            gathered[rows.dtype] = rows.detach().repeat(ranks, 1)
        return gathered[rows.dtype]

    return SerialExchange(ranks, all_gather, lambda partial, total: None)


def alone() -> Way:
    return _through(no_exchange())


def process_group() -> Way:
    ranks = dist.get_world_size()

    def all_gather(rows: Tensor) -> Tensor:
        gathered = rows.new_empty((ranks * len(rows), rows.size(1)))
        dist.all_gather_into_tensor(gathered, rows)
        return gathered

    def reduce_scatter(partial: Tensor, total: Tensor) -> None:
        dist.reduce_scatter_tensor(total, partial)

    return _through(SerialExchange(ranks, all_gather, reduce_scatter))


def tutti(comm: Communicator) -> Way:
    return lambda kind, inputs, weight: linear(kind, inputs, weight, comm)


class _AsyncLinear(torch.autograd.Function):
    """PyTorch's async TP. It keeps the gathered input, and so has one collective fewer."""

    @staticmethod
    def forward(ctx: Any, kind: str, inputs: Tensor, weight: Tensor) -> Tensor:
        out, kept = _AsyncLinear.multiply(kind == "column", inputs, weight.t())
        ctx.save_for_backward(kept, weight)
        ctx.kind = kind
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        grad_input, grad = _AsyncLinear.multiply(ctx.kind == "row", grad.contiguous(), weight)
        return None, grad_input, grad.t() @ inputs

    @staticmethod
    def multiply(gathers: bool, rows: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the product, and the rows of all ranks that went into it."""
        assert dist.group.WORLD is not None
        group, operators = dist.group.WORLD.group_name, torch.ops.symm_mem
        if gathers:
            rows, (out,) = operators.fused_all_gather_matmul(rows, [matrix], 0, group)
            return out, rows
        return operators.fused_matmul_reduce_scatter(rows, matrix, "sum", 0, group), rows


def async_tp() -> Way:
    import torch.distributed._symmetric_memory  # noqa: F401  (it defines the operators)

    way: Way = _AsyncLinear.apply
    return way
