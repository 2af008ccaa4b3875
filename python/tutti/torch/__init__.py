"""Matrix products whose tensor-parallel communication hides behind them."""

from tutti.torch._communicator import Communicator, communicator
from tutti.torch._functions import all_gather_matmul, matmul_reduce_scatter

__all__ = ["Communicator", "all_gather_matmul", "communicator", "matmul_reduce_scatter"]
