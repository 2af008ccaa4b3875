"""The stock parallel linear layers, with only their products replaced. So their parameters,
initialisation and checkpoints are the stock ones."""

import copy
from typing import Any

import torch
from megatron.core import tensor_parallel
from torch import Tensor

from tutti.megatron._refusals import refuse
from tutti.torch._communicator import communicator, say_no_overlap
from tutti.torch._exchange import Exchange
from tutti.torch._functions import autocast, check_operands, linear
from tutti.torch._products import BACKWARD, FORWARD

_UNSUPPORTED = {
    "fp8": "--fp8-format",
    "fp4": "--fp4-format",
    "use_kitchen": "--kitchen-config-file or --kitchen-recipe-number",
    "quant_recipe": "--te-precision-config-file",
    "delay_wgrad_compute": "--delay-wgrad-compute",
    "overlap_dispatch_backward_with_experts_wgrad": (
        "--overlap-dispatch-backward-with-experts-wgrad"
    ),
    "batch_invariant_mode": "--batch-invariant-mode",
}


def _add_product(total: Tensor, grad: Tensor, inputs: Tensor) -> Tensor:
    if total.dtype == grad.dtype:
        return total.addmm_(grad.t(), inputs)
    if total.is_cuda and hasattr(torch.ops.aten.addmm, "dtype_out"):
        return torch.addmm(total, grad.t(), inputs, out_dtype=total.dtype, out=total)
    return total.add_(grad.t() @ inputs)


class _AccumulatingLinear(torch.autograd.Function):
    """Adds the weight's gradient to its `main_grad`, as gradient_accumulation_fusion asks."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, kind: str, exchange: Exchange) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.kind, ctx.exchange, ctx.parameter = kind, exchange, weight
        return FORWARD[kind](exchange, inputs, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        parameter = ctx.parameter
        grad_input, _ = BACKWARD[ctx.kind](
            *(ctx.exchange, grad, inputs, weight, ctx.needs_input_grad[0]),
            lambda *rows: _add_product(parameter.main_grad, *rows),
        )
        if not hasattr(parameter, "grad_added_to_main_grad"):
            return grad_input, None, None, None
        # Megatron's data parallelism learns that a gradient is ready from a hook, which runs only
        # if a gradient is returned. So this returns a placeholder.
        parameter.grad_added_to_main_grad = True
        make = torch.zeros_like if getattr(parameter, "zero_out_wgrad", False) else torch.empty_like
        return grad_input, make(weight), None, None


def _reason_not_to_overlap(
    layer: Any, weight: Tensor, output_dtype: torch.dtype | None = None
) -> str | None:
    reasons = {
        "the tensor-parallel size is 1": layer.tp_group is None or layer.tp_group.size() == 1,
        "sequence_parallel is off": not layer.sequence_parallel,
        "an expert's layer leaves communication to the dispatcher": layer.is_expert
        or layer.explicit_expert_comm,
        "the weights are sharded beyond tensor parallelism": hasattr(weight, "__fsdp_param__")
        or getattr(layer, "gtp_remat_size", 1) > 1,
        "the weight's gradient is deferred": getattr(layer, "grad_output_buffer", None) is not None,
        "the output has another type than the weight": output_dtype not in (None, weight.dtype),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _product(layer: Any, kind: str, inputs: Tensor, weight: Any) -> Tensor:
    comm = communicator(layer.tp_group)
    if not (layer.accumulates and weight.requires_grad and hasattr(weight, "main_grad")):
        return linear(kind, inputs, weight, comm)
    if autocast(inputs, weight)[1] is not weight:
        return linear(kind, inputs, weight, comm)
    check_operands(kind, inputs, weight, comm)
    out: Tensor = _AccumulatingLinear.apply(inputs, weight, kind, comm.exchange)
    return out


def _without_fusion(config: Any) -> Any:
    """Hides gradient_accumulation_fusion from the stock constructor, which would demand Apex."""
    config = copy.copy(config)
    config.gradient_accumulation_fusion = False
    return config


class ColumnParallelLinear(tensor_parallel.ColumnParallelLinear):  # type: ignore[misc]
    def __init__(self, *sizes: int, config: Any, **options: Any) -> None:
        refuse(config, _UNSUPPORTED)
        super().__init__(*sizes, config=_without_fusion(config), **options)
        self.config = config
        self.accumulates = config.gradient_accumulation_fusion

    def _forward_impl(self, input: Tensor, weight: Tensor, **options: Any) -> Any:
        if reason := _reason_not_to_overlap(self, weight, options.get("output_dtype")):
            say_no_overlap(reason)
            return super()._forward_impl(input, weight, **options)
        out = _product(self, "column", input, weight)
        return out if options["bias"] is None else out + options["bias"]


class RowParallelLinear(tensor_parallel.RowParallelLinear):  # type: ignore[misc]
    def __init__(self, *sizes: int, config: Any, **options: Any) -> None:
        refuse(config, _UNSUPPORTED)
        super().__init__(*sizes, config=_without_fusion(config), **options)
        self.config = config
        self.accumulates = config.gradient_accumulation_fusion

    def forward(self, input_: Tensor) -> Any:
        if reason := _reason_not_to_overlap(self, self.weight):
            say_no_overlap(reason)
            return super().forward(input_)
        out = _product(self, "row", input_, self.weight)
        if self.skip_bias_add:
            return out, self.bias
        return out if self.bias is None else out + self.bias, None
