"""Trains a Llama-shaped model on made-up tokens, with megatron-core and Tutti's layers.

example: torchrun --nproc-per-node 8 examples/llama.py --tp 8 --8b
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import ModuleSpec, TransformerConfig
from megatron.core.transformer.module import Float16Module
from torch import Tensor

import tutti.megatron

SMALL = {"num_layers": 2, "hidden_size": 512, "ffn_hidden_size": 1792, "num_attention_heads": 16}
LLAMA_8B = {
    "num_layers": 32,
    "hidden_size": 4096,
    "ffn_hidden_size": 14336,
    "num_attention_heads": 32,
}
MICROBATCHES = 2


def make_config(tp: int, pp: int, **changes: Any) -> TransformerConfig:
    llama = {
        "num_query_groups": 8,
        "normalization": "RMSNorm",
        "gated_linear_unit": True,
        "activation_func": torch.nn.functional.silu,
        "add_bias_linear": False,
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
        "tensor_model_parallel_size": tp,
        "pipeline_model_parallel_size": pp,
        "sequence_parallel": tp > 1,
        "bf16": True,
        "params_dtype": torch.bfloat16,
        "pipeline_dtype": torch.bfloat16,
    }
    return TransformerConfig(**llama | changes)


class Trainer:
    """Data parallelism with float32 main gradients, and the distributed optimizer."""

    def __init__(self, config: TransformerConfig, spec: ModuleSpec, vocabulary: int) -> None:
        self.vocabulary = vocabulary
        self.gpt = GPTModel(
            config,
            spec,
            vocabulary,
            max_sequence_length=131072,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
            position_embedding_type="rope",
            rotary_base=500000,
        ).cuda()
        for parameter in self.gpt.parameters():
            tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(parameter)
        sharding = DistributedDataParallelConfig(
            grad_reduce_in_fp32=True, overlap_grad_reduce=True, use_distributed_optimizer=True
        )
        self.model = DistributedDataParallel(config, sharding, Float16Module(config, self.gpt))
        adam = OptimizerConfig(
            lr=3e-4, bf16=True, params_dtype=torch.bfloat16, use_distributed_optimizer=True
        )
        self.optimizer = get_megatron_optimizer(adam, [self.model])
        config.finalize_model_grads_func = finalize_model_grads
        config.no_sync_func = self.model.no_sync

    def _forward(self, batches: Any, model: Any) -> tuple[Tensor, Callable[[Tensor], Any]]:
        tokens = next(batches)
        out = model(tokens[:, :-1], None, None, labels=tokens[:, 1:].contiguous())
        return out, lambda losses: (losses.mean(), {"loss": losses.mean().detach()})

    def backward(self, step: int, length: int) -> float | None:
        """Gives the loss, on the last stage. Each token is the one before it plus 7."""
        seed = step * dist.get_world_size() + parallel_state.get_data_parallel_rank()
        starts = torch.randint(
            1000, (MICROBATCHES, 1, 1), generator=torch.Generator().manual_seed(seed)
        )
        batches = (starts + 7 * torch.arange(length + 1)).cuda() % self.vocabulary
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        losses = get_forward_backward_func()(
            forward_step_func=self._forward,
            data_iterator=iter(batches),
            model=self.model,
            num_microbatches=MICROBATCHES,
            seq_length=length,
            micro_batch_size=1,
        )
        return sum(each["loss"].item() for each in losses) / len(losses) if losses else None


def start(tp: int, pp: int) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl")
    parallel_state.initialize_model_parallel(tp, pp)
    tensor_parallel.model_parallel_cuda_manual_seed(1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tp", type=int, default=2, help="the tensor-parallel size")
    parser.add_argument("--pp", type=int, default=1, help="the pipeline-parallel size")
    parser.add_argument("--8b", dest="large", action="store_true", help="Llama 3.1 8B's dimensions")
    parser.add_argument("--layers", type=int, help="fewer layers, to fit smaller GPUs")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    shape, vocabulary, longest = (LLAMA_8B, 128256, 8192) if options.large else (SMALL, 1024, 512)
    shape = shape | {"num_layers": options.layers or shape["num_layers"]}

    start(options.tp, options.pp)
    config = make_config(options.tp, options.pp, **shape)
    trainer = Trainer(config, tutti.megatron.layer_spec, vocabulary)
    lengths = itertools.cycle([longest, longest // 2, 3 * longest // 4])
    for step, length in zip(range(options.steps), lengths, strict=False):
        began = time.perf_counter()
        loss = trainer.backward(step, length)
        trainer.optimizer.step()
        if dist.get_rank() == dist.get_world_size() - 1:
            milliseconds = 1e3 * (time.perf_counter() - began)
            print(f"step {step}: {length} tokens, loss {loss:.3f}, {milliseconds:.0f} ms")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
