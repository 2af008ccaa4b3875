"""A Tutti communicator for the ranks of a process group."""

import ctypes
import functools
import itertools
import math
import warnings
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int64, c_void_p
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti import _library
from tutti._library import call
from tutti.torch._exchange import Exchange, OverlappedExchange, SerialExchange
from tutti.torch._tensors import bytes_at, stream_of, type_of

_SUM = 0
_numbers = itertools.count()

# A compiled graph can hold only a communicator's name.
by_name: weakref.WeakValueDictionary[str, "Communicator"] = weakref.WeakValueDictionary()


@functools.cache
def say_no_overlap(reason: str) -> None:
    warnings.warn(f"Tutti does not overlap communication here, since {reason}", stacklevel=2)


def _share_id(group: dist.ProcessGroup | None) -> bytes:
    made = ctypes.create_string_buffer(_library.ID_BYTES)
    if dist.get_rank(group) == 0:
        call("id_create", made)
    shared = [made.raw]
    dist.broadcast_object_list(shared, dist.get_process_group_ranks(group)[0], group)
    return shared[0]


class _Memory:
    """A window's memory. It is freed once its tensors are gone and its communicator is closed."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.address = c_void_p()
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            call("memory_allocate", byref(self.address), size)
        finalizer: Any = weakref.finalize(self, self._free, self.address, device)
        finalizer.atexit = False

    @staticmethod
    def _free(address: c_void_p, device: torch.device) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        call("memory_free", address)


class Communicator:
    """Making one is collective. The group, of any back end, only carries an id to its ranks.

    Its tensors are on the current CUDA device or, on the host back end, on the CPU. With
    `overlap=False` each collective runs whole, before or after its product.
    """

    def __init__(self, group: dist.ProcessGroup | None = None, *, overlap: bool = True) -> None:
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the group")
        ordinal = torch.cuda.current_device() if torch.cuda.is_available() else -1
        config = _library.Config(ctypes.sizeof(_library.Config), ordinal)
        self._handle = c_void_p()
        self._memory: list[_Memory] = []
        shared = _share_id(group)
        call("comm_create", byref(self._handle), shared, self.rank, self.size, byref(config))
        ordinal = self._get(_library.DEVICE)
        self.device = torch.device("cpu") if ordinal < 0 else torch.device("cuda", ordinal)
        self.name = f"{next(_numbers)}/{self.size}"  # compiled shapes depend on the size
        by_name[self.name] = self
        self._overlaps = overlap and self.size > 1 and self._get(_library.NODES) == 1
        if overlap and self._get(_library.NODES) > 1:
            say_no_overlap("the group spans several nodes")
        self.exchange = self.make_exchange(both_at_once=True)

    def make_exchange(self, both_at_once: bool = False) -> Exchange:
        """For Tutti's own layers. Each exchange takes its own buffers when it is first used."""
        if not self._overlaps:
            return SerialExchange(self.size, self.all_gather, self.reduce_scatter)
        return OverlappedExchange(self._handle, self.rank, self.size, self.abort, both_at_once)

    def _get(self, what: int) -> int:
        value = c_int64()
        call("comm_get", self._handle, what, byref(value))
        return value.value

    def check_device(self, tensor: Tensor) -> None:
        if tensor.device != self.device:
            hint = "; TUTTI_BACKEND=host is for CPU tensors" if tensor.is_cpu else ""
            raise ValueError(f"the tensor is on {tensor.device}, expected {self.device}{hint}")

    def _address_of(self, tensor: Tensor) -> int:
        self.check_device(tensor)
        if not tensor.is_contiguous():
            raise ValueError(f"the tensor has strides {tensor.stride()}, expected it contiguous")
        return tensor.data_ptr()

    def _run(self, name: str, source: Tensor, target: Tensor, count: int, *op: int) -> Tensor:
        buffers = self._address_of(source), self._address_of(target)
        call(name, self._handle, *buffers, count, type_of(source), *op, stream_of(self.device))
        return target

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """Collective. A tensor in a window, which large collectives read and write in place."""
        size = math.prod(shape) * dtype.itemsize
        memory = _Memory(max(size, 1), self.device)
        call("window_register", self._handle, memory.address, max(size, 1), byref(c_void_p()))
        self._memory.append(memory)
        whole = bytes_at(memory.address.value or 0, max(size, dtype.itemsize), self.device, memory)
        return whole.view(dtype)[: math.prod(shape)].view(shape)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sums the ranks' tensors in place."""
        return self._run("all_reduce", tensor, tensor, tensor.numel(), _SUM)

    def all_gather(self, shard: Tensor, out: Tensor | None = None) -> Tensor:
        """The ranks' shards, joined along the first dimension."""
        out = _output(shard, self.size * len(shard), out)
        return self._run("all_gather", shard, out, shard.numel())

    def reduce_scatter(self, partial: Tensor, out: Tensor | None = None) -> Tensor:
        """This rank's share, along the first dimension, of the sum of the ranks' tensors."""
        out = _output(partial, self.share_of(len(partial)), out)
        return self._run("reduce_scatter", partial, out, out.numel(), _SUM)

    def barrier(self) -> None:
        """The current stream goes on once every rank's has got here. The host does not wait."""
        call("barrier", self._handle, stream_of(self.device))

    def share_of(self, rows: int) -> int:
        if rows % self.size != 0:
            raise ValueError(f"the first dimension is {rows}, expected a multiple of {self.size}")
        return rows // self.size

    def check(self) -> None:
        """Raises the error of a call that has failed on the GPU. Every later call does too."""
        call("comm_status", self._handle)

    def close(self) -> None:
        """Waits for the work in flight, and frees the communicator."""
        try:
            if self._handle:
                call("comm_finalize", self._handle)
        finally:
            self._end("comm_destroy")
            self._memory.clear()

    def abort(self) -> None:
        """Ends the work in flight, from any thread. The peers get an error."""
        self._end("comm_abort")

    def _end(self, name: str) -> None:
        handle, self._handle.value = self._handle.value, None
        call(name, handle)


def _output(like: Tensor, rows: int, out: Tensor | None) -> Tensor:
    shape = (rows, *like.shape[1:])
    if out is not None and (out.shape, out.dtype) != (shape, like.dtype):
        raise ValueError(
            f"out is {tuple(out.shape)} of {out.dtype}, expected {shape} of {like.dtype}"
        )
    return like.new_empty(shape) if out is None else out


_shared: dict[dist.ProcessGroup, Communicator] = {}


def communicator(group: dist.ProcessGroup) -> Communicator:
    """The one communicator that all users of that group share. The first call is collective."""
    if group not in _shared:
        _shared[group] = Communicator(group)
    return _shared[group]
