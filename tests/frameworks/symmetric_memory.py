"""PyTorch's symmetric memory on its NCCL back end: a rendezvous, a put and an all-reduce.

usage: tutti run torchrun --nproc-per-node 4 symmetric_memory.py
"""

import os

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric

COUNT = 1 << 18


def settle():
    torch.cuda.synchronize()
    dist.barrier()


def main():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank, ranks, group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD.group_name
    symmetric.set_backend("NCCL")
    ramp = torch.arange(COUNT, dtype=torch.float32, device=device)
    tensor = symmetric.empty(COUNT, dtype=torch.float32, device=device).copy_(ramp + rank)
    handle = symmetric.rendezvous(tensor, group)
    settle()
    for peer in range(ranks):
        assert handle.get_buffer(peer, (COUNT,), torch.float32).equal(ramp + peer)

    total = ranks * ramp + sum(range(ranks))
    assert torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", group).equal(total)
    settle()
    dist.all_reduce(tensor)
    assert tensor.equal(total)

    tensor.copy_(ramp + rank)
    settle()
    if rank % 2 == 1:
        torch.ops.symm_mem.nccl_put(tensor, rank - 1)
    settle()
    assert tensor.equal(ramp + (rank | 1))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
