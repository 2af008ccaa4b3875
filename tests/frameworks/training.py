"""Ordinary PyTorch jobs on 4 ranks, which know nothing of Tutti.

usage: torchrun --nproc-per-node 4 training.py BACKEND OUTPUT.json [SCENARIO...]

Each scenario gives a list of numbers on every rank. compare.py compares two runs.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

WIDTH = 512
RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


def make_model(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)]
    return nn.Sequential(*layers).to(DEVICE)


def make_batch(seed):
    inputs = torch.randn(32, WIDTH, generator=torch.Generator().manual_seed(seed)).to(DEVICE)
    return inputs, inputs.roll(1, 1)


def train(model, seed):
    optimizer = torch.optim.SGD(model.parameters(), lr=2, foreach=False)
    losses = []
    for step in range(20):
        inputs, targets = make_batch(10 * seed + step % 2)
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[1], losses
    return losses


def ddp():
    return train(DistributedDataParallel(make_model(seed=RANK), bucket_cap_mb=1), RANK)


def fsdp2():
    model = make_model()
    for part in (model[0], model[2], model):
        fully_shard(part)
    return train(model, RANK)


def tensor_parallel():
    mesh = init_device_mesh("cuda", (RANKS // 2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(make_model(), mesh["tensor"], plan)
    return train(fully_shard(model, mesh=mesh["data"]), RANK // 2)


def pipeline():
    model = make_model(seed=RANK)
    stage = PipelineStage(model, RANK, RANKS, DEVICE)
    schedule = Schedule1F1B(stage, n_microbatches=8, loss_fn=nn.functional.mse_loss)
    values = []
    for step in range(3):
        inputs, targets = make_batch(step)
        model.zero_grad()
        schedule.step(*([inputs] if RANK == 0 else []), target=targets)
        values.append(model[0].weight.grad.norm().item() * 1000)
    return values


def batched_messages():
    sent = [
        torch.full((1000 * peer + 1,), 10.0 * RANK + peer, device=DEVICE) for peer in range(RANKS)
    ]
    got = [torch.zeros(1000 * RANK + 1, device=DEVICE) for _ in range(RANKS)]
    operations = [dist.P2POp(dist.isend, sent[peer], peer) for peer in range(RANKS)]
    operations += [dist.P2POp(dist.irecv, got[peer], peer) for peer in range(RANKS)]
    for request in dist.batch_isend_irecv(operations):
        request.wait()
    return [part.mean().item() for part in got]


def uneven_all_to_all():
    def count(sender, receiver):
        return (3 * sender + receiver) % 4 * 70001

    sent = [count(RANK, peer) for peer in range(RANKS)]
    received = [count(peer, RANK) for peer in range(RANKS)]
    output = torch.zeros(sum(received), device=DEVICE)
    source = torch.arange(sum(sent), device=DEVICE) + RANK / 4
    dist.all_to_all_single(output, source, received, sent)
    return output[::9973].tolist()


def objects():
    gathered = [None] * RANKS
    dist.all_gather_object(gathered, {"text": "x" * 1000 * RANK})
    chosen = [list(range(RANK + 3))]
    dist.broadcast_object_list(chosen, src=2)
    share = [None]
    dist.scatter_object_list(share, [7 * peer for peer in range(RANKS)], src=1)
    return [len(item["text"]) for item in gathered] + chosen[0] + share


NCCL_ALLOCATOR = """
#include <dlfcn.h>
#include <stddef.h>
#define NCCL(name) dlsym(dlopen("libnccl.so.2", RTLD_NOW), name)
void *allocate(size_t bytes, int device, void *stream) {
    void *memory = NULL;
    ((int (*)(void **, size_t))NCCL("ncclMemAlloc"))(&memory, bytes);
    return memory;
}
void release(void *memory, size_t bytes, int device, void *stream) {
    ((int (*)(void *))NCCL("ncclMemFree"))(memory);
}
"""


@functools.cache
def nccl_allocator():
    """PyTorch offers its own only on a GPU that has multicast."""
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/allocator.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=NCCL_ALLOCATOR, text=True, check=True)
        return torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")


def memory_pool():
    backend = dist.group.WORLD._get_backend(DEVICE)
    values = []
    for symmetric in (False, True):
        pool = torch.cuda.MemPool(nccl_allocator().allocator())
        with torch.cuda.use_mem_pool(pool):
            tensor = torch.arange(1 << 20, device=DEVICE, dtype=torch.float32)
        backend.register_mem_pool(pool, symm=symmetric)
        dist.all_reduce(tensor.add_(RANK))
        values += tensor[::100003].tolist()
        backend.deregister_mem_pool(pool)
        del tensor, pool
    return values


def captured_step():
    model = make_model()
    inputs, targets = make_batch(RANK)

    def step():
        loss = nn.functional.mse_loss(model(inputs), targets)
        gradients = torch.autograd.grad(loss, model.parameters())
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            dist.all_reduce(gradient, op=dist.ReduceOp.AVG)
            parameter.data.sub_(gradient)
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    values = []
    for _ in range(5):
        graph.replay()
        eager = loss.clone()
        dist.all_reduce(eager)
        values.append(eager.item())
    return values


SCENARIOS = [
    ddp,
    fsdp2,
    tensor_parallel,
    pipeline,
    batched_messages,
    uneven_all_to_all,
    objects,
    captured_step,
    memory_pool,
]


def main():
    backend, output, *names = sys.argv[1:]
    torch.cuda.set_device(DEVICE)
    dist.init_process_group(backend, device_id=DEVICE if backend == "nccl" else None)
    results = {}
    for scenario in SCENARIOS:
        if not names or scenario.__name__ in names:
            results[scenario.__name__] = [None] * RANKS
            dist.all_gather_object(results[scenario.__name__], scenario())
            if RANK == 0:
                with open(output, "w") as file:
                    json.dump({"version": 1, "results": results}, file)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
