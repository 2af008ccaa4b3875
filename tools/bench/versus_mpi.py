"""Times a float32 all-reduce on host buffers, by MPI and by Tutti, in one run.

PYTHONPATH=dist/python mpirun -np 2 --bind-to core python3 tools/bench/versus_mpi.py
"""

import ctypes
import os
import statistics
import time
from collections.abc import Callable

import numpy
from mpi4py import MPI

from tutti import _library

SIZES = [32 << 10, 256 << 10, 1 << 20, 16 << 20, 64 << 20]
TRIALS = 9
FLOAT32, SUM = 7, 0  # of tutti.h
WORLD = MPI.COMM_WORLD


def create_comm() -> ctypes.c_void_p:
    os.environ["TUTTI_BACKEND"] = "host"
    shared = ctypes.create_string_buffer(_library.ID_BYTES)
    if WORLD.rank == 0:
        _library.call("id_create", shared)
    WORLD.Bcast([shared, MPI.BYTE])
    comm = ctypes.c_void_p()
    _library.call("comm_create", ctypes.byref(comm), shared, WORLD.rank, WORLD.size, None)
    return comm


def microseconds(call: Callable[[], None], calls: int) -> float:
    """The time of one call on the slowest rank."""
    call()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return float(WORLD.allreduce(time.perf_counter() - start, MPI.MAX)) / calls * 1e6


def measure(comm: ctypes.c_void_p, size: int) -> dict[str, float]:
    ramp = numpy.arange(size // 4, dtype=numpy.float32) % 4093
    source, target = ramp + WORLD.rank, numpy.empty_like(ramp)
    arguments = comm, source.ctypes.data, target.ctypes.data, len(ramp), FLOAT32, SUM, None
    ways: dict[str, Callable[[], None]] = {
        "MPI": lambda: WORLD.Allreduce(source, target),
        "Tutti": lambda: _library.call("all_reduce", *arguments),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(TRIALS):
        for name, call in ways.items():
            target.fill(numpy.nan)
            times[name].append(microseconds(call, max(3, (32 << 20) // size)))
            if not numpy.array_equal(target, WORLD.size * ramp + sum(range(WORLD.size))):
                raise SystemExit(f"wrong result by {name} at {size} bytes")
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    comm = create_comm()
    for size in SIZES:
        times = measure(comm, size)
        if WORLD.rank == 0:
            ours, theirs = times["Tutti"], times["MPI"]
            print(f"{size:9} bytes: Tutti {ours:.1f} us, MPI {theirs:.1f} us, {theirs / ours:.2f}x")
    _library.call("comm_destroy", comm)


if __name__ == "__main__":
    main()
