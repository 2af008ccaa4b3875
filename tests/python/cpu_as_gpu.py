"""Lets libraries that take a GPU for granted train on the CPU with gloo."""

import contextlib
import functools
from unittest import mock

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode


def _on_cpu(value):
    return (
        "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value
    )


class _CpuForCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = {name: _on_cpu(value) for name, value in (options or {}).items()}
        options.pop("pin_memory", None)
        if isinstance(options.get("device"), int):
            options["device"] = "cpu"
        if function is torch.Tensor.to and arguments[1:2] == (0,):
            arguments = (arguments[0], "cpu", *arguments[2:])
        return function(*map(_on_cpu, arguments), **options)


def _in_mode(function):
    """PyTorch leaves a mode while it runs a backward pass."""

    def run(*arguments, **options):
        with _CpuForCuda():
            return function(*arguments, **options)

    return run


def pretend_in_torch():
    """For the rest of the process."""
    _CpuForCuda().__enter__()
    torch.autograd._engine_run_backward = _in_mode(torch.autograd._engine_run_backward)
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *device, **options: self
    torch.cuda.current_device = lambda: 0
    torch.cuda.device_count = lambda: 1
    torch.cuda.stream = lambda stream: contextlib.nullcontext()
    for name in ("set_device", "synchronize", "Stream", "current_stream", "default_stream"):
        setattr(torch.cuda, name, mock.MagicMock())
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.manual_seed = torch.manual_seed
    torch.cuda.get_rng_state = lambda *a, **k: torch.get_rng_state()
    kind = torch.Tensor.type
    torch.Tensor.type = lambda self, *a, **k: (
        kind(self, *a, **k) if a or k else "torch.cuda." + kind(self).split(".")[-1]
    )
    dist.init_process_group = functools.partial(
        lambda real, backend: real("gloo"), dist.init_process_group
    )


def pretend():
    """The same, for megatron-core too."""
    from megatron.core.tensor_parallel import random

    pretend_in_torch()
    random._get_cuda_rng_state = torch.cuda.get_rng_state
    random._set_cuda_rng_state = lambda state, *a, **k: torch.set_rng_state(state)
