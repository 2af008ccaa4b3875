"""tutti.torch, against the same products of whole matrices in float64."""

import ctypes
import gc
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from ranks import HAS_GPU, difference, run_ranks
from torch.utils.checkpoint import checkpoint

from tutti import TuttiError, _library
from tutti.benchmark import __main__ as benchmark
from tutti.torch import Communicator, all_gather_matmul, matmul_reduce_scatter

HIDDEN, INNER = 48, 40
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}


def mlp(shard, up, down, comm):
    return matmul_reduce_scatter(all_gather_matmul(shard, up.t(), comm).tanh(), down, comm)


class Case:
    """Every rank makes all the data, and takes its part. `up` and `down` differ in layout."""

    def __init__(self, comm, rows, dtype=torch.float32, seed=0, needs=(True, True, True)):
        torch.manual_seed(seed)
        size = comm.size
        shapes = [(size * rows, 2, HIDDEN), (size * INNER, HIDDEN), (size * INNER, HIDDEN)]
        whole = [(torch.randn(shape) / 4).to(dtype).double().requires_grad_() for shape in shapes]
        out = (whole[0] @ whole[1].t()).tanh() @ whole[2]
        grad = torch.randn_like(out).to(dtype).double()
        grads = torch.autograd.grad(out, whole, grad)

        def part(tensor):
            return tensor.detach().chunk(size)[comm.rank].to(comm.device)

        self.tolerance = TOLERANCES[dtype]
        self.inputs = [
            part(t).to(dtype).requires_grad_(n) for t, n in zip(whole, needs, strict=True)
        ]
        self.grad = part(grad).to(dtype)
        self.expected = [part(out)] + [part(g) for g, n in zip(grads, needs, strict=True) if n]

    def run(self, function, comm):
        out = function(*self.inputs, comm)
        wanted = [each for each in self.inputs if each.requires_grad]
        return [out.detach(), *torch.autograd.grad(out, wanted, self.grad)]

    def check(self, results):
        for got, right in zip(results, self.expected, strict=True):
            assert difference(got, right) < self.tolerance


def check(function, comm, *arguments, **options):
    case = Case(comm, *arguments, **options)
    case.check(case.run(function, comm))


def products():
    comm = Communicator()
    for rows in (1, 200, 37, 300):
        for dtype in TOLERANCES:
            check(mlp, comm, rows, dtype, seed=rows)
    for needs in ((True, False, False), (False, True, False), (False, False, True)):
        check(mlp, comm, 130, needs=needs)
    check(lambda *operands: checkpoint(mlp, *operands, use_reentrant=False), comm, 90)
    case = Case(comm, 70)
    checkpoint(mlp, *case.inputs, comm, use_reentrant=True).backward(case.grad)
    with torch.inference_mode():
        case.check([mlp(*case.inputs, comm), *(each.grad for each in case.inputs)])
    with torch.autocast(comm.device.type, torch.bfloat16):
        out = mlp(*case.inputs, comm)
    assert out.dtype == torch.bfloat16 and difference(out, case.expected[0]) < 2e-2
    comm.close()


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_products_and_their_gradients_are_right(ranks):
    run_ranks(ranks, products, settings={"TUTTI_CHUNK_BYTES": "8K"})


def compiled():
    comm = Communicator()
    function = torch.compile(mlp, fullgraph=True)
    for rows in (20, 33, 150):
        check(function, comm, rows)
    comm.close()


@pytest.mark.slow
def test_torch_compile_keeps_one_graph(tmp_path):
    settings = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    run_ranks(2, compiled, settings=settings)


def captured():
    comm = Communicator()
    case, graph, stream = Case(comm, 200), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        case.run(mlp, comm)
    with torch.cuda.graph(graph, stream=stream):
        results = case.run(mlp, comm)
    for seed in (1, 2, 3):
        fresh = Case(comm, 200, seed=seed)
        for old, new in zip([case.grad, *case.inputs], [fresh.grad, *fresh.inputs], strict=True):
            old.detach().copy_(new)
        graph.replay()
        fresh.check(results)
        check(mlp, comm, 300 * seed)  # it outgrows the overlaps that the graph has
    comm.close()


@pytest.mark.skipif(not HAS_GPU, reason="CUDA graphs need a GPU")
@pytest.mark.parametrize("host_heap", [0, 1])
def test_cuda_graphs_replay_with_one_hardware_queue(host_heap):
    settings = {"NCCL_P2P_DISABLE": host_heap, "CUDA_DEVICE_MAX_CONNECTIONS": 1}
    run_ranks(3, captured, settings=settings | {"TUTTI_CHUNK_BYTES": "16K"})


def windows():
    group = [dist.new_group(members) for members in ([0, 2], [1, 3])][dist.get_rank() % 2]
    comm = Communicator(group)
    tensor = comm.empty((1000, 1000), torch.int32).fill_(dist.get_rank())
    assert comm.all_reduce(tensor).eq(2 + 2 * (dist.get_rank() % 2)).all()
    direct = ctypes.c_uint64()
    _library.call("comm_tally", comm._handle, 2, ctypes.byref(direct))
    assert direct.value == 1
    assert comm.empty((0, 3)).shape == (0, 3)
    row = tensor[5]
    comm.close()
    del tensor, comm
    gc.collect()
    assert row.eq(2 + 2 * (dist.get_rank() % 2)).all()


def test_tensors_in_windows_go_direct_and_outlive_their_communicator():
    run_ranks(4, windows)


def across_nodes():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        comms = Communicator(), Communicator()
    assert [str(each.message).split("since ")[1] for each in said] == [
        "the group spans several nodes"
    ]
    for comm in comms:
        check(mlp, comm, 50)
        comm.close()


def test_several_nodes_run_without_overlap_and_say_so_once():
    run_ranks(2, across_nodes, nodes=2)


def refusals():
    comm = Communicator()
    ones = torch.ones(4, 6, device=comm.device)
    with pytest.raises(ValueError, match=r"shapes are \(4, 6\) and \(4, 6\)"):
        all_gather_matmul(ones, ones, comm)
    with pytest.raises(TypeError, match="float32 and torch.float64"):
        all_gather_matmul(ones, ones.t().double(), comm)
    with pytest.raises(ValueError, match="is 3, expected a multiple of 2"):
        matmul_reduce_scatter(ones[:3], ones.t(), comm)
    with pytest.raises(ValueError, match="no elements"):
        all_gather_matmul(ones[:0], ones.t(), comm)
    with pytest.raises(ValueError, match="is on meta"):
        comm.all_reduce(ones.to("meta"))
    with pytest.raises(ValueError, match=r"strides \(1, 6\), expected it contiguous"):
        comm.all_reduce(ones.t())
    with pytest.raises(ValueError, match=r"expected \(8, 6\)"):
        comm.all_gather(ones, ones)
    check(mlp, comm, 9)
    with pytest.raises(TuttiError, match="ranks disagree.* 3 rows"):
        out = all_gather_matmul(ones[: 3 + comm.rank], ones.t(), comm)
        assert out.isnan().all()
        comm.check()
    dist.barrier()
    comm.abort()


def test_bad_input_is_named():
    run_ranks(2, refusals)


def interrupted():
    comm = Communicator()
    case = Case(comm, 10)
    case.run(mlp, comm)
    if comm.rank == 1:
        torch.mm = lambda *operands, out: 1 / 0
    aborted = r"rank 1 \(pid .*aborted its communicator"
    kind, text = (
        (ZeroDivisionError, "division by zero") if comm.rank == 1 else (TuttiError, aborted)
    )
    with pytest.raises(kind, match=text):
        matmul_reduce_scatter(case.inputs[1], case.inputs[2].t(), comm).sum().item()
        comm.check()


def test_an_exception_half_way_reaches_the_peers():
    run_ranks(2, interrupted)


def small_benchmark():
    sys.argv[1:] = "--tokens 64 --hidden 32 --ffn 32 --trials 2".split()
    benchmark.main()


@pytest.mark.skipif(HAS_GPU, reason="it expects the host back end's report")
def test_the_benchmark_reports_every_way(capfd):
    run_ranks(2, small_benchmark, joins=False)
    printed = capfd.readouterr().out
    assert all(way in printed for way in ("GEMMs alone", "gloo then", "Tutti then", "overlapped"))
    assert "2 ranks on the host back end; 64 tokens; all results agree" in printed
