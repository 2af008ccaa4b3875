"""Runs a test's body in a process for each rank: on the GPU if there is one, or on the CPU."""

import multiprocessing
import os
import socket
import time
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist

HAS_GPU = os.path.exists("/dev/nvidiactl") and os.environ.get("TUTTI_BACKEND") != "host"
# A fork server imports these once for all ranks. It must not start CUDA, so PyTorch asks NVML.
PRELOADED = ["torch.distributed", "torch._dynamo"]
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def _enter(body, arguments, settings, joins, outputs):
    for number, output in enumerate(outputs, 1):
        os.dup2(output.fileno(), number)
    os.environ.update(settings)
    torch.set_num_threads(1)
    if HAS_GPU:
        torch.cuda.set_device(int(settings["RANK"]) % torch.cuda.device_count())
    if joins:
        dist.init_process_group("gloo")
    body(*arguments)


def run_ranks(ranks, body, *arguments, settings=None, nodes=1, joins=True):
    """Fails if a rank does, or if one is still running after four minutes."""
    context = multiprocessing.get_context("forkserver" if HAS_GPU else "fork")
    context.set_forkserver_preload(PRELOADED)
    # While this is bound, Linux gives the port to no other program, but rank 0 may listen on it.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks}
    common |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **(settings or {})}
    # A fork server keeps the outputs that it started with, and pytest changes them for each test.
    outputs = [Connection(os.dup(number)) for number in (1, 2)]
    processes = []
    for rank in range(ranks):
        own = common | {"RANK": rank, "LOCAL_RANK": rank}
        own |= {"NCCL_HOSTID": rank % nodes} if nodes > 1 else {}
        own = {name: str(value) for name, value in own.items()}
        given = body, arguments, own, joins, outputs
        processes.append(context.Process(target=_enter, args=given))
        processes[-1].start()
    deadline = time.monotonic() + float(os.environ.get("TEST_SECONDS", 240))
    while time.monotonic() < deadline:
        codes = [each.exitcode for each in processes]
        if any(codes) or None not in codes:
            break
        time.sleep(0.02)
    codes = [each.exitcode for each in processes]
    for process in processes:
        process.kill()
    reserved.close()
    assert codes == [0] * ranks


def difference(got, right):
    """Relative to the size of what is right."""
    assert got.shape == right.shape
    return ((got.double() - right.double()).norm() / right.double().norm()).item()
