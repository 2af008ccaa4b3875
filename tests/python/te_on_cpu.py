"""Lets Transformer Engine's own Python run on the CPU, with no compiled part.

Its extension is replaced by a module that has the names, enums and signatures of the release's
C++ bindings, as read from their source. The few kernels that the tests need are written in PyTorch.
"""

import enum
import re
import sys
import types
from pathlib import Path
from unittest import mock

import cpu_as_gpu
import te_kernels
import torch
import torch.distributed as dist


def _make_function(name, parameters):
    def function(*arguments, **options):
        return getattr(te_kernels, name)(*arguments, **options)

    function.__name__ = name
    function.__doc__ = f"{name}({', '.join(f'{each}: object' for each in parameters)}) -> object"
    return function


def _split(source, pattern):
    """Each match's name, and the source from there to the next match."""
    pieces = re.split(pattern, source)
    return zip(pieces[1::2], pieces[2::2], strict=True)


def _make_extension(folder):
    files = [*folder.glob("*/csrc/extensions/*.cpp"), *folder.glob("*/**/pybind_helper.h")]
    source = "".join(file.read_text() for file in files).replace("\\\n", "")
    tex = types.ModuleType("transformer_engine_torch")
    for name, body in _split(source, r'enum_<[^"]*"(\w+)"'):
        values = re.findall(r'\.value\(\s*"(\w+)"', body.partition(";")[0])
        setattr(tex, name, enum.IntEnum(name, values, start=0))
    for name, body in _split(source, r'\bm\.def\(\s*"(\w+)"'):
        setattr(tex, name, _make_function(name, re.findall(r'arg\("(\w+)"', body)))
    for name, body in _split(source, r'class_<[^"]*"(\w+)"'):
        methods = re.findall(r'(?<!m)\.def\(\s*"(\w+)"', body.partition(" m.def")[0])
        setattr(tex, name, type(name, (), dict.fromkeys(methods)))
    for name in ("CommOverlap", "CommOverlapP2P"):
        setattr(tex, name, type(name, (getattr(tex, name), tex.CommOverlapCore), {}))
    return tex


def _is_asked_by_them(*_):
    return sys._getframe(1).f_globals["__name__"].startswith("transformer_engine")


def _reduce_scatter(out, partial, group=None, async_op=False):
    """It rounds once, as Tutti does. gloo rounds after each rank."""
    parts = [torch.empty_like(partial) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, partial, group)
    out.copy_(sum(part.float() for part in parts).chunk(len(parts))[dist.get_rank(group)])
    return mock.Mock() if async_op else None


def pretend(folder):
    """For the rest of the process. `folder` has the release's wheel and its extension's source."""
    folder = Path(folder)
    cpu_as_gpu.pretend_in_torch()
    torch.Tensor.is_cuda = property(_is_asked_by_them)
    torch.cuda.is_available = _is_asked_by_them
    dist.reduce_scatter_tensor = _reduce_scatter
    hopper = types.SimpleNamespace(major=9, minor=0, multi_processor_count=132)
    torch.cuda.get_device_properties = lambda *device: hopper
    torch.cuda.get_device_capability = lambda *device: (9, 0)
    te_kernels.tex = sys.modules["transformer_engine_torch"] = _make_extension(folder)
    common = sys.modules["transformer_engine.common"] = mock.MagicMock()
    common.__path__ = [str(folder / "transformer_engine" / "common")]
    common.__spec__ = None
    del common.recipe
    common.decode_cudnn_version = lambda version: (9, 19, 0)
    for name in ("onnx", "onnx.defs", "onnxscript", "onnxscript.onnx_opset"):
        sys.modules[name] = mock.MagicMock(__spec__=mock.Mock(origin=None))
    sys.path.insert(0, str(folder))
