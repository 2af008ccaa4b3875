"""The layer spec, and the names that its parameters have in other specs' checkpoints."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import transformer_block
from megatron.core.transformer.spec_utils import ModuleSpec

from tutti.megatron._linear import ColumnParallelLinear, RowParallelLinear
from tutti.megatron._modules import Attention, Norm, StockAttention, StockNorm

REPLACEMENTS = {
    tensor_parallel.ColumnParallelLinear: ColumnParallelLinear,
    tensor_parallel.RowParallelLinear: RowParallelLinear,
    StockAttention: Attention,
    StockNorm: Norm,
}

# A layer spec has no say in the model's last norm, whose default would refuse to be built.
if transformer_block.LayerNormImpl is StockNorm:
    transformer_block.LayerNormImpl = Norm


def replace_modules(spec: Any, replacements: Mapping[type, type]) -> Any:
    """A copy of a spec, which is a tree of dataclasses and partial functions with classes in it."""
    if isinstance(spec, type):
        return replacements.get(spec, spec)
    if isinstance(spec, functools.partial):
        parts = {name: replace_modules(part, replacements) for name, part in spec.keywords.items()}
        return functools.partial(spec.func, *spec.args, **parts)
    if dataclasses.is_dataclass(spec):
        names = [field.name for field in dataclasses.fields(spec) if field.init]
        parts = {name: replace_modules(getattr(spec, name), replacements) for name in names}
        return dataclasses.replace(spec, **parts)  # type: ignore[type-var]
    return spec


def make_layer_spec(**options: Any) -> ModuleSpec:
    """A GPT layer. It takes the options of `get_gpt_layer_local_spec`, such as `qk_layernorm`."""
    # This picks PyTorch's norm, which then takes its kind from the model's config.
    stock = get_gpt_layer_local_spec(**{**options, "normalization": "RMSNorm"})
    return replace_modules(stock, REPLACEMENTS)


layer_spec = make_layer_spec()


def rename_transformer_engine_keys(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a plain state dict of Transformer Engine's layers into one for these. It drops their
    extra state, which holds FP8 scales. Distributed checkpoints need none of this."""
    renamed = {}
    for key, value in state_dict.items():
        for ours, theirs in layer_spec.submodules.sharded_state_dict_keys_map.items():
            key = key.replace(theirs, ours)
        if not key.endswith("_extra_state"):
            renamed[key] = value
    return renamed
