"""What a layer needs beside its linear ones, to train well without Transformer Engine or Apex."""

import copy
from contextlib import nullcontext
from typing import Any

import torch
from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.enums import AttnMaskType
from torch import Tensor

from tutti.megatron._refusals import refuse, unsupported

# These two move from module to module between releases, but the stock spec always has them.
_STOCK = get_gpt_layer_local_spec(normalization="RMSNorm").submodules
StockNorm: Any = _STOCK.input_layernorm
StockAttention: Any = _STOCK.self_attention.submodules.core_attention

_NEED_MAX_LOGITS = {"qk_clip": "--qk-clip", "log_max_attention_logit": "--log-max-attention-logit"}


class Norm:
    """Builds the stock norm for use with sequence parallelism, which the stock class refuses. It
    only lacks the mark that makes Megatron sum a gradient over the tensor-parallel ranks."""

    def __new__(cls, config: Any, *arguments: Any, **options: Any) -> Any:
        refuse(config, {"layernorm_zero_centered_gamma": "--apply-layernorm-1p"})
        plain = copy.copy(config)
        plain.sequence_parallel = plain.persist_layer_norm = False
        plain.memory_efficient_layer_norm = False
        norm = StockNorm(plain, *arguments, **options)
        for parameter in norm.parameters():
            parameter.sequence_parallel = config.sequence_parallel
        return norm


class _MaskCheck:
    """Megatron's data loader passes a mask by default, which is the causal one unless the job asks
    to reset it between documents. Looking at it waits for the GPU, so the answer is kept for the
    other layers."""

    def __init__(self) -> None:
        self._mask: Tensor | None = None  # while it is held, no other mask gets its address
        self._key: object = None
        self._answer = False

    def is_causal(self, mask: Tensor, length: int) -> bool:
        if mask.dtype != torch.bool or mask.shape[-2:] != (length, length):
            return False
        if mask.is_cuda and torch.cuda.is_current_stream_capturing():
            return False  # a replay may bring another mask
        version = object() if mask.is_inference() else mask._version
        key = mask.data_ptr(), mask.shape, mask.stride(), version
        if key != self._key:
            causal = mask.new_ones(length, length).triu_(1)
            self._mask, self._key, self._answer = mask, key, mask.equal(causal.expand_as(mask))
        return self._answer


_masks = _MaskCheck()


class Attention(StockAttention):  # type: ignore[misc]
    """Plain causal attention goes to PyTorch's fused kernels, which keep no matrix of scores."""

    def __init__(
        self,
        config: Any,
        *arguments: Any,
        k_channels: int | None = None,
        v_channels: int | None = None,
        **options: Any,
    ) -> None:
        """Multi-latent attention gives the two sizes, which the stock class does not take."""
        refuse(config, _NEED_MAX_LOGITS)
        if config.context_parallel_size > 1:
            raise unsupported("context_parallel_size", "--context-parallel-size")
        super().__init__(config, *arguments, **options)
        if v_channels is not None:
            heads = self.num_query_groups_per_partition = self.num_attention_heads_per_partition
            self.hidden_size_per_partition = heads * v_channels
        if config.window_size is not None:  # Apex's softmax has no window
            self.scale_mask_softmax.scaled_masked_softmax_fusion = False

    def _is_plain(self, mask_type: AttnMaskType | None) -> bool:
        config = self.config
        return (
            (mask_type or self.attn_mask_type) == AttnMaskType.causal
            and not config.apply_query_key_layer_scaling
            and config.window_size is None
            # The fused backward pass is deterministic only if PyTorch has been asked for that.
            and (not config.deterministic_mode or torch.are_deterministic_algorithms_enabled())
            and getattr(config, "softmax_type", "vanilla") == "vanilla"
            and getattr(config, "attn_logit_softcapping", None) is None
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        attn_mask_type: AttnMaskType | None = None,
        **options: Any,
    ) -> Any:
        if (
            any(each is not None for each in options.values())
            or len(query) != len(key)
            or not self._is_plain(attn_mask_type)
            or not (attention_mask is None or _masks.is_causal(attention_mask, len(query)))
        ):
            return super().forward(query, key, value, attention_mask, attn_mask_type, **options)
        own_seeds = not self.config.sequence_parallel and self.attention_dropout.p > 0
        with tensor_parallel.get_cuda_rng_tracker().fork() if own_seeds else nullcontext():
            out = torch.nn.functional.scaled_dot_product_attention(
                query.permute(1, 2, 0, 3),  # from sequence, batch, head
                key.permute(1, 2, 0, 3),
                value.permute(1, 2, 0, 3),
                dropout_p=self.attention_dropout.p if self.training else 0.0,
                is_causal=True,
                scale=self.softmax_scale,
                enable_gqa=True,
            )
        return out.permute(2, 0, 1, 3).flatten(2)
