"""The steps that tools/bench/versus_nccl.py times, at a small size on the CPU."""

import runpy
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import run_ranks

STEPS = Path(__file__).parents[2] / "tools/bench/model_steps.py"


def small(name):
    steps = runpy.run_path(STEPS)
    shape = steps["Shape"](hidden=64, ffn=128, heads=4, groups=2, layers=2, batch=2, tokens=8)
    return steps[name](shape, torch.device("cpu"))


def decode():
    result = small("decode_step")().float()
    first = result.clone()
    dist.broadcast(first, 0)
    assert result.norm() > 1 and torch.equal(result, first)


def test_all_ranks_decode_the_same_token():
    run_ranks(2, decode)


def train():
    step = small("fsdp2_step")
    sizes = [step().norm() for _ in range(40)]
    assert sizes[-1] < sizes[0]


def test_training_lowers_the_loss():
    run_ranks(2, train)
