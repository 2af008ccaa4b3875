"""A tensor-parallel MLP whose communication hides behind its products, checked against one rank's.

torchrun --standalone --nproc-per-node 2 parallel_mlp.py
"""

import os

import torch
import torch.distributed as dist

from tutti.torch import Communicator, all_gather_matmul, matmul_reduce_scatter

if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("gloo")
comm = Communicator()

torch.manual_seed(0)  # all ranks make the whole layer, and each then takes its part
tokens = torch.randn(64 * comm.size, 32, device=comm.device)
up = torch.randn(32, 16 * comm.size, device=comm.device)
down = torch.randn(16 * comm.size, 32, device=comm.device)


def own(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    return tensor.chunk(comm.size, dim)[comm.rank].contiguous()


hidden = all_gather_matmul(own(tokens, 0), own(up, 1), comm).relu()
outputs = matmul_reduce_scatter(hidden, own(down, 0), comm)

torch.testing.assert_close(outputs, own((tokens @ up).relu() @ down, 0), atol=1e-3, rtol=1e-3)
print(f"rank {comm.rank}: {len(outputs)} tokens match")

comm.close()
dist.destroy_process_group()
