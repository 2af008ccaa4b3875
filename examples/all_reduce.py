"""Each rank adds its number to a sum, on its GPU or else on the CPU.

torchrun --standalone --nproc-per-node 2 all_reduce.py
"""

import os

import torch
import torch.distributed as dist

from tutti.torch import Communicator

if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("gloo")  # any back end serves, since it only carries an id
comm = Communicator()

numbers = comm.empty([1 << 20]).fill_(comm.rank + 1)  # in a window
comm.all_reduce(numbers)
print(f"rank {comm.rank}: the sum is {numbers.unique().item():g}")

comm.close()
dist.destroy_process_group()
