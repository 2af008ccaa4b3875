"""The layer spec, and the names that its parameters have in other specs' checkpoints."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_decoder_layer_specs,
    get_gpt_layer_local_spec,
)
from megatron.core.transformer import multi_latent_attention, transformer_block
from megatron.core.transformer.spec_utils import ModuleSpec
from megatron.core.transformer.transformer_layer import (
    TransformerLayer,
    get_transformer_layer_offset,
)
from megatron.core.utils import get_pg_rank

from tutti.megatron._linear import ColumnParallelLinear, RowParallelLinear
from tutti.megatron._modules import Attention, Norm, StockAttention, StockNorm
from tutti.megatron._refusals import refuse, unsupported

REPLACEMENTS = {
    tensor_parallel.ColumnParallelLinear: ColumnParallelLinear,
    tensor_parallel.RowParallelLinear: RowParallelLinear,
    StockAttention: Attention,
    StockNorm: Norm,
}

# For these, Megatron's builders use other specs than the one that is adapted here.
_UNSUPPORTED = {
    "experimental_attention_variant": "--experimental-attention-variant",
    "heterogeneous_block_specs": "--heterogeneous-layers-config-path",
    "use_kitchen": "--kitchen-config-file or --kitchen-recipe-number",
}

# A layer spec cannot choose the model's last norm, and the default refuses sequence parallelism.
if transformer_block.LayerNormImpl is StockNorm:
    transformer_block.LayerNormImpl = Norm

# Without Transformer Engine, megatron-core 0.21 passes None to isinstance. No tensor is quantized.
if getattr(multi_latent_attention, "QuantizedTensor", ()) is None:
    multi_latent_attention.QuantizedTensor = ()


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


def _replace_in_layer(stock: ModuleSpec) -> Any:
    submodules = replace_modules(stock.submodules, REPLACEMENTS)
    # Multi-latent attention accepts no subclass for these two.
    for name in ("linear_q_down_proj", "linear_kv_down_proj"):
        if hasattr(submodules.self_attention.submodules, name):
            setattr(
                submodules.self_attention.submodules, name, tensor_parallel.ColumnParallelLinear
            )
    return submodules


def _submodules_for_options(options: Mapping[str, Any]) -> Any:
    # This picks PyTorch's norm, which then takes its kind from the model's config.
    return _replace_in_layer(get_gpt_layer_local_spec(**{**options, "normalization": "RMSNorm"}))


def _submodules_for_config(config: Any, options: Mapping[str, Any], index: int) -> Any:
    """What Megatron chooses for the layer at that index. The options override the config."""
    refuse(config, _UNSUPPORTED)
    if config.transformer_impl == "inference_optimized":
        raise unsupported("transformer_impl", "--transformer-impl inference_optimized")
    if config.use_te_activation_func and config.gated_linear_unit:
        raise unsupported("use_te_activation_func", "--use-te-activation-func")
    config = copy.copy(config)
    vars(config).update(options)
    if "num_experts" in options:
        config.num_moe_experts, config.moe_layer_freq = options["num_experts"], 1
    specs = get_gpt_decoder_layer_specs(config, False, "RMSNorm", config.qk_l2_norm)
    return _replace_in_layer(specs[index])


def _keep_edits(original: Any, edited: Any, chosen: Any) -> Any:
    """`chosen`, with the parts in which `edited` differs from `original`."""
    if repr(edited) == repr(original):  # partial functions have no equality
        return chosen
    if type(edited) is not type(original) or not dataclasses.is_dataclass(chosen):
        return edited
    parts = {
        name: _keep_edits(getattr(original, name), getattr(edited, name), part)
        for name, part in vars(chosen).items()
        if hasattr(original, name)
    }
    return dataclasses.replace(chosen, **parts)  # type: ignore[type-var]


def _layer_index(config: Any, layer_number: int, arguments: Mapping[str, Any]) -> int:
    """The layer's index in the whole model. A multi-token prediction layer counts as the last."""
    if arguments.get("is_mtp_layer"):
        return -1
    if not arguments.get("add_layer_offset", True):
        return layer_number - 1
    groups = arguments.get("pg_collection")
    stage = get_pg_rank(groups.pp) if groups else None
    offset: int = get_transformer_layer_offset(config, arguments.get("vp_stage"), stage)
    return offset + layer_number - 1


class _EqualToStockLayer(type(TransformerLayer)):  # type: ignore[misc]
    """Megatron builds multi-token prediction only from a spec whose module == TransformerLayer."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is TransformerLayer

    __hash__ = type.__hash__


class Layer(TransformerLayer, metaclass=_EqualToStockLayer):  # type: ignore[misc]
    """Builds a stock layer. `--spec` bypasses the code that chooses its parts from the config, and
    a spec is made before there is a config, so the choice is made here."""

    def __new__(
        cls,
        config: Any,
        submodules: Any,
        layer_number: int = 1,
        *,
        options: Mapping[str, Any],
        **arguments: Any,
    ) -> Any:
        index = _layer_index(config, layer_number, arguments)
        chosen = _submodules_for_config(config, options, index)
        submodules = _keep_edits(_submodules_for_options(options), submodules, chosen)
        return TransformerLayer(config, submodules, layer_number, **arguments)


def make_layer_spec(**options: Any) -> ModuleSpec:
    """A GPT layer that follows the model's config. Options of `get_gpt_layer_local_spec`, such as
    `qk_layernorm`, override it."""
    return ModuleSpec(Layer, {"options": options}, _submodules_for_options(options))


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
