"""Runs Transformer Engine's own `initialize_ub`, with Tutti's classes in place of its C++ ones."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from unittest import mock

import torch.distributed as dist

from tutti.transformer_engine import _gemm, _layers, _seam
from tutti.transformer_engine._buffers import TensorParallelGroup, UserBuffer


def _say(text: str) -> None:
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(f"Tutti {text}", file=sys.stderr, flush=True)


@functools.cache
def _intercept_gemms(base: ModuleType) -> None:
    tex, layer = base.tex, base.TransformerEngineBaseModule
    external = tex.bulk_overlap_ag_with_external_gemm

    def gather_beside_other_gemm(buffer: Any, *streams: Any) -> None:
        if isinstance(buffer, UserBuffer):
            buffer.gather_beside(lambda: None)
        else:
            external(buffer, *streams)

    _seam.replace(external, gather_beside_other_gemm)
    _seam.replace(tex.generic_gemm, _gemm.Dispatcher(base))
    layer.prepare_forward = _layers.checking(layer.prepare_forward, base.FP8GlobalStateManager)


def _without_fp8_sums(configs: Any) -> Any:
    """Partial sums travel in the layer's own type. `fp8_buf` would round each of them to FP8."""
    if isinstance(configs, dict):
        return {
            name: {key: value for key, value in config.items() if key != "fp8_buf"}
            for name, config in configs.items()
        }
    return configs and [_without_fp8_sums(each) for each in configs]


def _serve(base: ModuleType, initialize: Callable[..., None], options: dict[str, Any]) -> None:
    """The bootstrap's process group only carries one id, so the job's own back end will do."""
    _intercept_gemms(base)
    if options.get("bootstrap_backend") not in ("gloo", "nccl") and dist.is_initialized():
        options["bootstrap_backend"] = "nccl" if "nccl" in dist.get_backend_config() else "gloo"
    options["ub_cfgs"] = _without_fp8_sums(options.get("ub_cfgs"))
    with mock.patch.multiple(
        base.tex,
        CommOverlap=UserBuffer,
        CommOverlapP2P=UserBuffer,
        CommOverlapHelper=TensorParallelGroup,
        device_supports_multicast=lambda: True,
        ubuf_built_with_mpi=lambda: False,
    ):
        initialize(**options)
    for (name, _), buffer in base._ub_communicators.items():
        buffer.name = name


@functools.cache
def take_over(base: ModuleType) -> None:
    """`base` is `transformer_engine.pytorch.module.base`."""
    initialize, destroy = base.initialize_ub, base.destroy_ub

    @functools.wraps(initialize)
    def initialize_ub(*arguments: Any, **keywords: Any) -> None:
        options = inspect.signature(initialize).bind(*arguments, **keywords).arguments
        difference = _seam.find_difference(base)
        if difference or options.get("with_cublasmp"):
            reason = difference or "the job has asked for cuBLASMp"
            _say(f"leaves Transformer Engine its own user buffers, since {reason}")
            initialize(*arguments, **keywords)
        else:
            _serve(base, initialize, options)
            _say("serves Transformer Engine's user buffers (TUTTI_TRANSFORMER_ENGINE=0 stops that)")

    @functools.wraps(destroy)
    def destroy_ub() -> None:
        buffers = list((getattr(base, "_ub_communicators", None) or {}).values())
        destroy()
        if buffers and isinstance(buffers[0], UserBuffer):
            buffers[0].close()

    _seam.replace(initialize, initialize_ub)
    _seam.replace(destroy, destroy_ub)
