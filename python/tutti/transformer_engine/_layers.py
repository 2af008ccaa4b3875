"""Turns a layer's overlaps off where Transformer Engine could not run them correctly."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tutti.torch._communicator import say_no_overlap

# The layers' own switches. LayerNormMLP has `ub_overlap_ag` and `ub_overlap_rs` for both passes.
_BULK = ("ub_bulk_dgrad", "ub_bulk_wgrad")
_BACKWARD_GATHERS = (*_BULK, "ub_overlap_ag_dgrad", "ub_overlap_ag")
_ALL = (
    *_BACKWARD_GATHERS,
    *("ub_overlap_ag_fprop", "ub_overlap_rs_fprop", "ub_overlap_rs_dgrad", "ub_overlap_rs"),
)


def _obstacles(layer: Any, inputs: Tensor, state: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """The switches to turn off, and why. A collective runs only beside its GEMM, so a backward
    pass that leaves the GEMM out would go on with rows that have not been gathered or summed."""
    if state.is_fp8_calibration():
        yield _ALL, "calibration reads the gathered input before its GEMM"
    if state.is_fp8_enabled():
        recipe = state.get_fp8_recipe()
        if not recipe.delayed() and not recipe.float8_current_scaling():
            yield _ALL, f"{type(recipe).__name__} has more than one scale for a tensor"
    if not torch.is_grad_enabled():
        return
    if layer.wgrad_store is not None and layer.wgrad_store.delay_wgrad_compute():
        yield _BACKWARD_GATHERS, "a weight's gradient is delayed"
    if not all(getattr(layer, name).requires_grad for name in getattr(layer, "weight_names", ())):
        yield _BULK, "a weight is frozen"
    if not inputs.requires_grad and not hasattr(layer, "layer_norm_weight"):
        yield _BACKWARD_GATHERS, "a layer's input needs no gradient"


def checking(prepare_forward: Callable[..., Any], state: Any) -> Callable[..., Any]:
    """Wraps the method that every layer calls before it reads its switches. `state` is the
    FP8GlobalStateManager. A switch stays off once it has been turned off."""

    @functools.wraps(prepare_forward)
    def check_and_prepare(layer: Any, inp: Tensor, *arguments: Any, **options: Any) -> Any:
        if any(layer.__dict__.get(name) for name in _ALL):
            for switches, reason in _obstacles(layer, inp, state):
                for name in switches:
                    if layer.__dict__.get(name):
                        setattr(layer, name, False)
                        say_no_overlap(reason)
        return prepare_forward(layer, inp, *arguments, **options)

    return check_and_prepare
