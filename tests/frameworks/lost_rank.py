"""One of three ranks is killed while all are summing. The others must get an exception that
names it within 5 s, and no wrong sum before that.

usage: tutti run python3 lost_rank.py
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
import torch.distributed as dist

RANKS, VICTIM = 3, 2


def run(rank, store, death):
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=RANKS)
    try:
        for step in range(10**6):
            if rank == VICTIM and step == 10:
                death.value = time.monotonic()
                os.kill(os.getpid(), signal.SIGKILL)
            total = torch.ones(1 << 20, device="cuda")
            dist.all_reduce(total)
            assert (total == RANKS).all() or total.isnan().all()
    except dist.DistBackendError as error:
        seconds = time.monotonic() - death.value
        print(f"rank {rank}, after {seconds:.2f} s: {error}", flush=True)
        os._exit(0 if seconds < 5 and f"rank {VICTIM} (pid" in str(error) else 1)
    sys.exit(f"rank {rank} got no error")


def main():
    context = multiprocessing.get_context("fork")
    death = context.Value("d", 0.0, lock=False)
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            context.Process(target=run, args=(rank, f"{folder}/store", death))
            for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit([process.exitcode for process in ranks] != [0, 0, -signal.SIGKILL])


if __name__ == "__main__":
    main()
