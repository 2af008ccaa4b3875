"""Runs an unchanged PyTorch script, and prints what share of its large calls' bytes goes direct.

Each rank counts from the end of an optimizer's third step to the end of its tenth.

example: tutti run -- torchrun --nproc-per-node 8 tools/bench/direct_share.py train.py ARGUMENT...
"""

import json
import os
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

FIRST, LAST = 3, 10
TRIES = 20  # a rank shows its last wait for a moment, and meanwhile its counts are old

steps: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
at_first: WeakKeyDictionary[Optimizer, Counter[str]] = WeakKeyDictionary()


def large_bytes() -> Counter[str]:
    """The bytes of this process's large calls so far, by the keys of `tutti status --json`."""
    torch.cuda.synchronize()
    command = ["tutti", "status", "--json", str(os.getpid())]
    for _ in range(TRIES):
        comms = json.loads(subprocess.check_output(command))["communicators"]
        own = [rank for comm in comms for rank in comm["ranks"] if rank["pid"] == os.getpid()]
        if all(rank["finished_is_current"] and rank["wait"] is None for rank in own):
            return sum((Counter(rank["large_bytes"]) for rank in own), Counter())
    sys.exit("tutti status has not got this rank's counts in time")


def count_step(optimizer: Optimizer, *_: object) -> None:
    steps[optimizer] = steps.get(optimizer, 0) + 1
    if steps[optimizer] == FIRST:
        at_first[optimizer] = large_bytes()
    elif steps[optimizer] == LAST:
        moved = large_bytes() - at_first[optimizer]
        shares = "".join(f", {key} {size / moved.total():.1%}" for key, size in moved.most_common())
        rank = os.environ["RANK"]
        sys.stdout.write(f"rank {rank}: {moved.total() >> 20} MiB in large calls{shares}\n")


if __name__ == "__main__":
    del sys.argv[0]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    register_optimizer_step_post_hook(count_step)
    runpy.run_path(sys.argv[0], run_name="__main__")
