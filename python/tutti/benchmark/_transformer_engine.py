"""The benchmark's MLP as Transformer Engine's LayerNormMLP, on its own user buffers and Tutti's."""

import argparse
import importlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import tutti.transformer_engine
from tutti.benchmark import _ways
from tutti.torch import Communicator
from tutti.torch._exchange import Exchange

_SWITCHES = ("ub_overlap_ag", "ub_overlap_rs", "ub_bulk_dgrad", "ub_bulk_wgrad")


def _free_memory() -> int:
    """Collective. What is free on this rank's GPU when all ranks are idle and cache nothing."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    dist.all_reduce(torch.zeros(1))
    free = torch.cuda.mem_get_info()[0]
    dist.all_reduce(torch.zeros(1))
    return free


class Mlp:
    """Each way has a layer of its own, with the same weights, since a layer keeps FP8's scales."""

    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self._te = importlib.import_module("transformer_engine.pytorch")
        self._base: Any = importlib.import_module("transformer_engine.pytorch.module.base")
        self._options, self._device = options, device
        self._is_fp8 = options.transformer_engine == "fp8"
        shape = options.tokens // dist.get_world_size(), options.hidden
        self.shard = torch.randn(shape, device=device).bfloat16().requires_grad_()
        self.grad = torch.randn_like(self.shard)
        self._memory: dict[str, tuple[int, int]] = {}  # kept between steps, and a step's peak

    def _make_layer(self, overlaps: bool) -> Any:
        torch.manual_seed(dist.get_world_size() + dist.get_rank())
        return self._te.LayerNormMLP(
            self._options.hidden,
            self._options.ffn,
            bias=False,
            normalization="RMSNorm",
            activation="swiglu",
            params_dtype=torch.bfloat16,
            device=self._device,
            set_parallel_mode=True,
            sequence_parallel=True,
            tp_group=dist.group.WORLD,
            **dict.fromkeys(_SWITCHES, overlaps),
        )

    def _make_buffers(self) -> Any:
        """Transformer Engine holds one set, so the last one is taken from it first."""
        self._base._ub_communicators = None
        modes = self._te.UserBufferQuantizationMode
        self._base.initialize_ub(
            [self._options.tokens, self._options.hidden],
            dist.get_world_size(),
            quantization_modes=[modes.FP8 if self._is_fp8 else modes.NONE],
            bootstrap_backend="gloo",
        )
        return self._base._ub_communicators

    def _make_step(self, layer: Any, buffers: Any) -> _ways.Step:
        def step() -> list[Tensor]:
            self._base._ub_communicators = buffers
            with self._te.autocast(self._is_fp8, amax_reduction_group=dist.group.WORLD):
                out = layer(self.shard)
            inputs = self.shard, *layer.parameters()
            return [out.detach(), *torch.autograd.grad(out, inputs, self.grad)]

        return step

    def _measure(self, name: str, overlaps: bool) -> _ways.Step:
        """Makes a way's step, and on a GPU notes the memory that it takes."""
        on_gpu, layer = self._device.type == "cuda", self._make_layer(overlaps)
        free = _free_memory() if on_gpu else 0
        step = self._make_step(layer, self._make_buffers() if overlaps else None)
        step()
        if on_gpu:
            kept = free - _free_memory()
            torch.cuda.reset_peak_memory_stats()
            step()
            peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            self._memory[name] = kept, peak
        return step

    def _step_through(self, exchange: Exchange) -> _ways.Step:
        buffers = self._make_buffers()
        group = next(iter(buffers.values())).group
        group.transient = group.gradients = group.inputs = exchange
        return self._make_step(self._make_layer(True), buffers)

    def make_steps(self, baseline: str, serial: Communicator) -> dict[str, _ways.Step]:
        self._make_step(self._make_layer(False), None)()  # loads what every way needs
        steps = {baseline: self._measure(baseline, False)}
        if self._device.type == "cuda":
            steps[_ways.USER_BUFFERS] = self._measure(_ways.USER_BUFFERS, True)
        tutti.transformer_engine.enable()
        steps[_ways.SERIAL] = self._step_through(serial.exchange)
        steps[_ways.OVERLAPPED] = self._measure(_ways.OVERLAPPED, True)
        return {_ways.ALONE: self._step_through(_ways.no_exchange()), **steps}

    def report_memory(self) -> None:
        print(f"\n{'MiB':20}{'kept on the GPU':>18}{'more in a step':>18}")
        for name, (kept, peak) in self._memory.items():
            print(f"{name:20}{kept / 2**20:18.0f}{peak / 2**20:18.0f}")
        print("The first figure counts all ranks that share rank 0's GPU, and the second rank 0.")
