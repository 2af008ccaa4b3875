"""How rows get from rank to rank: chunk by chunk beside the products, or all at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from tutti._library import Chunk, TuttiError, call
from tutti.torch._tensors import bytes_at, stream_of, type_of


class Gather(Protocol):
    """An all-gather that has begun. Its rows last until it ends and a peer begins the next."""

    @property
    def halves(self) -> tuple[slice, slice] | None:
        """With two ranks and overlap, the spans of this rank's rows and of its peer's."""

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk's span among the rows of all ranks, and its rows."""

    def rows(self, span: slice) -> Tensor:
        """The gathered rows in that span. It waits for all chunks."""

    def end(self, result: Tensor | None) -> None:
        """`result` has been computed from the rows, and becomes NaN after a failure."""


class Scatter(Protocol):
    """A reduce-scatter that has begun."""

    def chunks(self) -> Iterator[slice]:
        """The rows of the partial result to fill, each before the next is asked for."""

    def end(self) -> None: ...


class Exchange(Protocol):
    @property
    def ranks(self) -> int: ...

    def gather(self, rows: Tensor) -> Gather: ...

    def scatter(self, partial: Tensor, total: Tensor) -> Scatter: ...

    def abandon(self) -> None:
        """Called after an exception, so that no peer waits for the rest of a collective."""


@contextmanager
def whole_or_abandoned(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except BaseException:
        exchange.abandon()
        raise


@dataclass
class _Gathered:
    whole: Tensor
    halves = None

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        yield slice(None), self.whole

    def rows(self, span: slice) -> Tensor:
        return self.whole[span]

    def end(self, result: Tensor | None) -> None:
        pass


@dataclass
class _PendingScatter:
    run: Callable[[], object]

    def chunks(self) -> Iterator[slice]:
        yield slice(None)
        self.run()

    def end(self) -> None:
        pass


@dataclass
class SerialExchange:
    """Whole collectives on the current stream, before and after the products."""

    ranks: int
    all_gather: Callable[[Tensor], Tensor]
    reduce_scatter: Callable[[Tensor, Tensor], object]  # takes the partial result and the total

    def gather(self, rows: Tensor) -> Gather:
        return _Gathered(self.all_gather(rows))

    def scatter(self, partial: Tensor, total: Tensor) -> Scatter:
        return _PendingScatter(lambda: self.reduce_scatter(partial, total))

    def abandon(self) -> None:
        pass


class _Overlap:
    """A tutti_overlap, which is replaced by a larger one when a tensor does not fit."""

    def __init__(self, comm: c_void_p) -> None:
        self.comm = comm
        self.handle = c_void_p()
        self.capacity = 0
        self.receive_buffer: Tensor | None = None
        self.is_open = False

    def begin(self, name: str, rows: Tensor, ranks: int, source: Tensor, target: object) -> None:
        if ranks * rows.nbytes > self.capacity:
            self._grow(ranks * rows.nbytes, rows)
        kind = (*rows.shape, type_of(rows), stream_of(rows.device))
        call(name, self.comm, self.handle, source.data_ptr(), target, *kind)
        self.is_open = True

    def _grow(self, size: int, rows: Tensor) -> None:
        if rows.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("run the largest shape once before capturing it in a CUDA graph")
        capacity = 1 << (size - 1).bit_length()
        old, self.handle = self.handle, c_void_p()
        self.capacity, self.receive_buffer = 0, None
        call("overlap_destroy", self.comm, old)
        try:
            call("overlap_create", self.comm, capacity, byref(self.handle))
        except TuttiError as error:
            raise TuttiError(
                f"{error}; this rank needed room for {size} bytes, as all must at the same call"
            ) from None
        self.capacity = capacity

    def spans(self) -> Iterator[slice]:
        chunk = Chunk()
        while True:
            call("overlap_next", self.comm, self.handle, byref(chunk))
            if chunk.rows == 0:
                return
            yield slice(chunk.first_row, chunk.first_row + chunk.rows)

    def end(self, result: Tensor | None) -> None:
        memory = (None, 0) if result is None else (result.data_ptr(), result.nbytes)
        call("overlap_end", self.comm, self.handle, *memory)
        self.is_open = False


@dataclass
class _OverlappedGather:
    overlap: _Overlap
    own: Tensor
    own_span: slice
    receive_buffer: Tensor

    @property
    def halves(self) -> tuple[slice, slice] | None:
        if len(self.receive_buffer) != 2 * len(self.own):
            return None
        other = len(self.own) - self.own_span.start
        return self.own_span, slice(other, other + len(self.own))

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        for span in self.overlap.spans():
            yield span, self.own if span == self.own_span else self.receive_buffer[span]

    def rows(self, span: slice) -> Tensor:
        if self.own_span.start in range(len(self.receive_buffer))[span]:
            self.receive_buffer[self.own_span] = self.own
        for _ in self.overlap.spans():
            pass
        return self.receive_buffer[span]

    def end(self, result: Tensor | None) -> None:
        self.overlap.end(result)


@dataclass
class _OverlappedScatter:
    overlap: _Overlap

    def chunks(self) -> Iterator[slice]:
        return self.overlap.spans()

    def end(self) -> None:
        self.overlap.end(None)


class OverlappedExchange:
    """Collectives on the copy engines: one at a time or, with `both_at_once`, one of each kind."""

    def __init__(
        self, comm: c_void_p, rank: int, ranks: int, abort: Callable[[], None], both_at_once: bool
    ) -> None:
        self.ranks = ranks
        self._rank = rank
        self._abort = abort
        self._gather_overlap = _Overlap(comm)
        self._scatter_overlap = _Overlap(comm) if both_at_once else self._gather_overlap

    def gather(self, rows: Tensor) -> Gather:
        overlap, address = self._gather_overlap, c_void_p()
        overlap.begin("overlap_all_gather", rows, self.ranks, rows, byref(address))
        if overlap.receive_buffer is None:
            overlap.receive_buffer = bytes_at(address.value or 0, overlap.capacity, rows.device)
        receive_buffer = overlap.receive_buffer[: self.ranks * rows.nbytes].view(rows.dtype)
        own_span = slice(self._rank * len(rows), (self._rank + 1) * len(rows))
        return _OverlappedGather(overlap, rows, own_span, receive_buffer.view(-1, rows.size(1)))

    def scatter(self, partial: Tensor, total: Tensor) -> Scatter:
        overlap = self._scatter_overlap
        overlap.begin("overlap_reduce_scatter", total, self.ranks, partial, total.data_ptr())
        return _OverlappedScatter(overlap)

    def abandon(self) -> None:
        if self._gather_overlap.is_open or self._scatter_overlap.is_open:
            self._abort()
