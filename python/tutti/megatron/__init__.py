"""Layers for megatron-core whose tensor-parallel communication hides behind their GEMMs.

Pass `--spec tutti.megatron layer_spec`, or give `layer_spec` to `GPTModel`.
"""

from tutti.megatron._linear import ColumnParallelLinear, RowParallelLinear
from tutti.megatron._modules import Attention, Norm
from tutti.megatron._spec import layer_spec, make_layer_spec, rename_transformer_engine_keys

__all__ = [
    "Attention",
    "ColumnParallelLinear",
    "Norm",
    "RowParallelLinear",
    "layer_spec",
    "make_layer_spec",
    "rename_transformer_engine_keys",
]
