"""What Tutti relies on in Transformer Engine, and a check that the loaded release has it."""

import inspect
import re
import sys
from types import ModuleType
from typing import Any

from tutti.transformer_engine._buffers import UserBuffer
from tutti.transformer_engine._gemm import KEYWORDS, Gemm

_IN_EXTENSION = (
    *("CommOverlap", "CommOverlapP2P", "CommOverlapHelper", "CommOverlapType", "generic_gemm"),
    *("bulk_overlap_ag_with_external_gemm", "device_supports_multicast", "ubuf_built_with_mpi"),
)
_IN_BASE = ("tex", "Float8TensorStorage", "FP8GlobalStateManager", "_ub_communicators")
_INITIALIZE = (
    *("shape", "tp_size", "use_fp8", "quantization_modes", "dtype", "ub_cfgs"),
    *("bootstrap_backend", "with_cublasmp"),
)


def _parameters(function: Any) -> tuple[str, ...]:
    """pybind11 gives a function's signature only as the first line of its docstring."""
    if function.__doc__ and function.__doc__.startswith(f"{function.__name__}("):
        return tuple(re.findall(r"(?:\(|, )(\w+): ", function.__doc__.partition("\n")[0]))
    return tuple(inspect.signature(function).parameters)


def find_difference(base: ModuleType) -> str | None:
    """How the release differs from those that Tutti knows. `base` is its `module.base`."""
    for name in _IN_BASE:
        if not hasattr(base, name):
            return f"it has no {name}"
    for name in _IN_EXTENSION:
        if not hasattr(base.tex, name):
            return f"it has no {name}"
    for name in dir(base.tex.CommOverlap) + dir(base.tex.CommOverlapP2P):
        if not name.startswith("_") and not hasattr(UserBuffer, name):
            return f"its user buffers have a method {name}"
    prepare = getattr(base.TransformerEngineBaseModule, "prepare_forward", lambda: None)
    if _parameters(prepare)[:2] != ("self", "inp"):
        return "its layers have no prepare_forward(inp)"
    if _parameters(base.tex.generic_gemm) != Gemm._fields + KEYWORDS:
        return "its generic_gemm has other parameters"
    if _parameters(base.initialize_ub) not in (_INITIALIZE, _INITIALIZE[:-1]):
        return "its initialize_ub has other parameters"
    return None


def replace(old: Any, new: Any) -> None:
    """Rebinds a function in every module of Transformer Engine that has imported it by name."""
    name = old.__name__
    for path, module in list(sys.modules.items()):
        if module and path.startswith("transformer_engine") and vars(module).get(name) is old:
            setattr(module, name, new)
