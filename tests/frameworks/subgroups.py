"""Non-blocking NCCL groups beside a gloo default group, in six variants, 20 times each.

usage: torchrun --nproc-per-node 4 subgroups.py
"""

import itertools
import os
import time

import torch
import torch.distributed as dist


def check_gather(group, members, device):
    gathered = torch.empty(len(members), device=device)
    own = torch.full((1,), float(dist.get_rank()), device=device)
    dist.all_gather_into_tensor(gathered, own, group=group)
    assert gathered.tolist() == members, gathered


def run(device, names_device, pause):
    options = {"backend": "nccl", "device_id": device if names_device else None}
    memberships = [[0, 1, 2, 3], [0, 1], [2, 3]]
    groups = [dist.new_group(members, **options) for members in memberships]
    pause()
    mine = [0, 1 + dist.get_rank() // 2]
    for index in mine:
        check_gather(groups[index], memberships[index], device)
    for index in reversed(mine):
        dist.destroy_process_group(groups[index])


def main():
    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("gloo")
    pauses = [lambda: None, lambda: time.sleep(0.05), dist.barrier]
    for _, names_device, pause in itertools.product(range(20), (False, True), pauses):
        run(device, names_device, pause)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
