"""CuPy's NCCL binding, with one thread that drives two ranks.

usage: tutti run python cupy_ranks.py
"""

import cupy
from cupy.cuda import nccl

COUNT = 100_003


def main():
    assert nccl.get_version() == 23203, "the binding has found another library"
    devices = [rank % cupy.cuda.runtime.getDeviceCount() for rank in range(2)]
    ranks = []
    for rank, comm in enumerate(nccl.NcclCommunicator.initAll(devices)):
        with cupy.cuda.Device(devices[rank]) as device:
            arrays = [cupy.arange(COUNT, dtype="float32") + rank for _ in range(3)]
            ranks.append((comm, cupy.cuda.Stream(non_blocking=True), arrays))
            device.synchronize()
    nccl.groupStart()
    for rank, (comm, stream, arrays) in enumerate(ranks):
        source, total, got = (array.data.ptr for array in arrays)
        comm.allReduce(source, total, COUNT, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
        comm.send(source, COUNT, nccl.NCCL_FLOAT32, 1 - rank, stream.ptr)
        comm.recv(got, COUNT, nccl.NCCL_FLOAT32, 1 - rank, stream.ptr)
    nccl.groupEnd()
    for rank, (comm, stream, (_, total, got)) in enumerate(ranks):
        stream.synchronize()
        assert total.get().tolist() == [2 * index + 1 for index in range(COUNT)]
        assert got.get().tolist() == [index + 1 - rank for index in range(COUNT)]
        comm.destroy()


if __name__ == "__main__":
    main()
