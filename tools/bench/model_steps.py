"""Two steps of a Llama-shaped model, as plain PyTorch runs them. versus_nccl.py times them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.functional import scaled_dot_product_attention, silu

# Each call runs one step, and gives a result that the two libraries must agree on.
Step = Callable[[], Tensor]


@dataclass
class Shape:
    hidden: int
    ffn: int
    heads: int
    groups: int  # of heads that share their keys and values
    layers: int
    batch: int
    tokens: int  # in training, of one rank's sequences; in decoding, those in the cache


class Layer(nn.Module):
    """One of `parts` tensor-parallel parts of a layer."""

    def __init__(self, shape: Shape, parts: int) -> None:
        super().__init__()
        self.parts = parts
        self.head = shape.hidden // shape.heads
        self.counts = [count // parts for count in (shape.heads, shape.groups, shape.groups)]
        self.norms = nn.ModuleList(nn.RMSNorm(shape.hidden) for _ in range(2))
        self.qkv = nn.Linear(shape.hidden, self.head * sum(self.counts), bias=False)
        self.out = nn.Linear(shape.hidden // parts, shape.hidden, bias=False)
        self.up = nn.Linear(shape.hidden, 2 * shape.ffn // parts, bias=False)
        self.down = nn.Linear(shape.ffn // parts, shape.hidden, bias=False)

    def total(self, partial: Tensor) -> Tensor:
        if self.parts > 1:
            dist.all_reduce(partial)
        return partial

    def forward(self, rows: Tensor, cache: Tensor | None = None) -> Tensor:
        heads = self.qkv(self.norms[0](rows)).unflatten(-1, (-1, self.head)).transpose(1, 2)
        query, key, value = heads.split(self.counts, dim=1)
        if cache is not None:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = key, value
            key, value = cache
        mixed = scaled_dot_product_attention(
            query, key, value, is_causal=cache is None, enable_gqa=True
        )
        rows = rows + self.total(self.out(mixed.transpose(1, 2).flatten(2)))
        gate, signal = self.up(self.norms[1](rows)).chunk(2, dim=-1)
        return rows + self.total(self.down(silu(gate) * signal))


def fsdp2_step(shape: Shape, device: torch.device) -> Step:
    """Forward, backward and AdamW, in bfloat16 with float32 master weights and gradients."""
    torch.manual_seed(0)
    with device:
        model = nn.Sequential(*(Layer(shape, 1) for _ in range(shape.layers)))
    for part in (*model, model):
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    torch.manual_seed(1 + dist.get_rank())
    rows = torch.randn(shape.batch, shape.tokens, shape.hidden, device=device).bfloat16()

    def step() -> Tensor:
        change: Tensor = (model(rows) - rows).float()
        change.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return change.detach()[0, -1]

    return step


def decode_step(shape: Shape, device: torch.device) -> Step:
    """One new token for each sequence, with two all-reduces a layer."""
    ranks = dist.get_world_size()
    torch.manual_seed(0)
    rows = torch.randn(shape.batch, 1, shape.hidden, device=device).bfloat16()
    torch.manual_seed(1 + dist.get_rank())
    with device:
        layers = [Layer(shape, ranks).bfloat16() for _ in range(shape.layers)]
        cached = (2, shape.batch, shape.groups // ranks, shape.tokens, layers[0].head)
        caches = [torch.randn(cached, dtype=torch.bfloat16) for _ in layers]

    @torch.no_grad()
    def step() -> Tensor:
        out = rows
        for layer, cache in zip(layers, caches, strict=True):
            out = layer(out, cache)
        return (out - rows)[0, -1]

    return step


class InGraph:
    """Replays a step from a CUDA graph. It keeps the step alive, whose tensors the graph reads."""

    def __init__(self, step: Step) -> None:
        self.step, self.graph = step, torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(self.graph, stream=stream):
            self.result = step()

    def __call__(self) -> Tensor:
        self.graph.replay()
        return self.result
