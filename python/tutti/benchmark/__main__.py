"""Times one tensor-parallel MLP, forward and backward, in each way of communicating.

The default is Llama 3.1 8B's, in bfloat16. Run it without `tutti run`, which would replace the
NCCL that it compares with. With no GPU it runs on the CPU, beside gloo.

example: torchrun --nproc-per-node 8 -m tutti.benchmark
"""

import argparse
import functools
import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from tutti.benchmark import _timeline, _transformer_engine, _ways
from tutti.benchmark._ways import ALONE, OVERLAPPED, SERIAL
from tutti.torch._communicator import Communicator, by_name

GATHERS, SCATTERS = 3, 2  # in a step
TOLERANCE = 2e-2  # a few roundings to bfloat16


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tutti.benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--ffn", type=int, default=14336)
    parser.add_argument("--trials", type=int, default=15, help="of each way, in shuffled order")
    parser.add_argument("--steps", type=int, default=4, help="in a trial")
    others = parser.add_mutually_exclusive_group()
    others.add_argument(
        "--async-tp", action="store_true", help="add PyTorch's, which can hang on a shared GPU"
    )
    others.add_argument(
        "--transformer-engine", choices=("bfloat16", "fp8"), help="time its LayerNormMLP instead"
    )
    parser.add_argument("--timeline", type=Path, metavar="SVG", help="draw a profile of Tutti's")
    options = parser.parse_args()
    ranks = int(os.environ.get("WORLD_SIZE", 0))
    if ranks < 2:
        parser.error("start it under torchrun, with at least two ranks")
    if min(options.tokens, options.hidden, options.ffn, options.trials, options.steps) < 1:
        parser.error("every number must be at least 1")
    if options.tokens % ranks or options.ffn % ranks:
        parser.error(f"--tokens and --ffn must be multiples of the {ranks} ranks")
    if (options.timeline or options.async_tp) and not torch.cuda.is_available():
        parser.error("--timeline and --async-tp need a GPU")
    if options.transformer_engine and os.environ.get("TUTTI_TRANSFORMER_ENGINE") == "0":
        parser.error("--transformer-engine cannot time Tutti with TUTTI_TRANSFORMER_ENGINE=0")
    return options


class Mlp:
    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        def noise(rows: int, columns: int, scale: float) -> Tensor:
            return (scale * torch.randn(rows, columns, device=device)).bfloat16().requires_grad_()

        ranks = dist.get_world_size()
        self.shard = noise(options.tokens // ranks, options.hidden, 1)
        self.grad = torch.randn_like(self.shard)
        self.up = noise(2 * options.ffn // ranks, options.hidden, options.hidden**-0.5)
        self.down = noise(options.hidden, options.ffn // ranks, options.ffn**-0.5)
        self.has_async_tp = options.async_tp

    def make_steps(self, baseline: str, serial: Communicator) -> dict[str, _ways.Step]:
        ways = {ALONE: _ways.alone(), baseline: _ways.process_group()}
        if self.has_async_tp:
            ways["PyTorch's async TP"] = _ways.async_tp()
        ways |= {SERIAL: _ways.tutti(serial), OVERLAPPED: _ways.tutti(Communicator())}
        return {name: functools.partial(self.step, way) for name, way in ways.items()}

    def step(self, way: _ways.Way) -> list[Tensor]:
        gate, value = way("column", self.shard, self.up).chunk(2, dim=-1)
        out = way("row", torch.nn.functional.silu(gate) * value, self.down)
        return [
            out.detach(),
            *torch.autograd.grad(out, (self.shard, self.up, self.down), self.grad),
        ]


def slowest(value: float) -> float:
    """The highest of the ranks' values. It uses the CPU only, so it is also a GPU-free barrier."""
    values = torch.tensor([value])
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return values.item()


def trial(step: Callable[[], object], steps: int, device: torch.device) -> float:
    """Milliseconds a step, from when all ranks are idle until the slowest is again. An equally long
    warm-up comes first, since a GPU's clock rate depends on the power that it has just drawn."""
    synchronize: Callable[[], None] = (
        torch.cuda.synchronize if device.type == "cuda" else lambda: None
    )
    for _ in range(steps):
        step()
    synchronize()
    slowest(0)
    start = time.perf_counter()
    for _ in range(steps):
        step()
    synchronize()
    return slowest(time.perf_counter() - start) * 1e3 / steps


def check(name: str, results: list[Tensor], expected: list[Tensor]) -> None:
    for got, right in zip(results, expected, strict=True):
        error = ((got.float() - right.float()).norm() / right.float().norm()).item()
        if not error < TOLERANCE:
            raise SystemExit(f"{name} is wrong: it differs from the process group's by {error:.3g}")


def report(times: dict[str, list[float]], baseline: str, bytes_in_collectives: int) -> None:
    medians = {name: statistics.median(trials) for name, trials in times.items()}
    print(f"{'':20}{'ms':>8}{'fastest':>9}{'slowest':>9}{'exposed':>9}   {baseline} / this")
    for name, median in medians.items():
        spread = f"{min(times[name]):9.2f}{max(times[name]):9.2f}"
        exposed = median - medians[ALONE]
        print(f"{name:20}{median:8.2f}{spread}{exposed:9.2f}   {medians[baseline] / median:.3f}")
    exposed = medians[SERIAL] - medians[ALONE]
    if exposed <= max(times[ALONE]) - min(times[ALONE]):
        print("\nTutti's collectives expose less than the trials differ by.")
        return
    hidden = (medians[SERIAL] - medians[OVERLAPPED]) / exposed
    # Each rank receives all rows but its own, in each collective.
    moved = bytes_in_collectives * (dist.get_world_size() - 1)
    print(f"\nOverlap hides {hidden:.0%} of the time that Tutti's collectives expose.")
    print(
        f"Without it the ranks together receive {moved / exposed / 1e6:.1f} GB/s, and send as much."
    )


def main() -> None:
    options = parse()
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    torch.manual_seed(dist.get_rank())
    serial = Communicator(overlap=False)
    kind = _transformer_engine.Mlp if options.transformer_engine else Mlp
    mlp = kind(options, serial.device)
    baseline = "NCCL then GEMM" if on_gpu else "gloo then GEMM"
    steps = mlp.make_steps(baseline, serial)

    times: dict[str, list[float]] = {name: [] for name in steps}
    for seed in range(options.trials):
        for name in random.Random(seed).sample(list(steps), len(steps)):
            times[name].append(trial(steps[name], options.steps, serial.device))
    expected = steps[baseline]()
    for name in [name for name in steps if name != ALONE]:
        check(name, steps[name](), expected)
    if dist.get_rank() == 0:
        place = torch.cuda.get_device_name() if on_gpu else "the host back end"
        print(f"{serial.size} ranks on {place}; {options.tokens} tokens; all results agree\n")
        # In FP8 a gathered element is one byte, and a partial sum is still two.
        element_bytes = GATHERS * (1 if options.transformer_engine == "fp8" else 2) + SCATTERS * 2
        report(times, baseline, element_bytes * options.tokens * options.hidden)
        if isinstance(mlp, _transformer_engine.Mlp) and on_gpu:
            mlp.report_memory()
    if options.timeline:
        profiles = {name: _timeline.record(steps[name]) for name in (SERIAL, OVERLAPPED)}
        if dist.get_rank() == 0:
            options.timeline.write_text(_timeline.draw(profiles))
    for comm in list(by_name.values()):
        comm.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
