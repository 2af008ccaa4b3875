"""Draws what the GPU did in a step, from PyTorch's profiler."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile

_LANES = {
    "compute": "#4878a8",
    "collective": "#c4493c",
    "copy out": "#e09a2b",
    "copy in": "#55984f",
}
_LEFT, _WIDTH, _LANE = 130, 780, 16


@dataclass
class Span:
    rank: int
    lane: str
    start: float  # milliseconds
    end: float


def _lane_of(name: str) -> str:
    if name.startswith("Memcpy"):
        return "copy in" if "HtoD" in name else "copy out"
    return "collective" if name.startswith(("tutti_", "nccl")) else "compute"


def record(step: Callable[[], object]) -> list[Span]:
    """Collective. The spans of all ranks, in the last of a few steps."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(3):
            step()
            torch.cuda.synchronize()
            dist.all_reduce(torch.zeros(1))
    assert profiler.profiler is not None and profiler.profiler.kineto_results is not None
    events = profiler.profiler.kineto_results.events()
    events = [each for each in events if each.device_type().name == "CUDA"]
    events.sort(key=lambda each: each.start_ns())
    last = events[len(events) * 2 // 3 :]
    mine = [(_lane_of(each.name()), each.start_ns(), each.end_ns()) for each in last]
    everyone = [mine] * dist.get_world_size()
    dist.all_gather_object(everyone, mine)
    origin = min(spans[0][1] for spans in everyone)
    return [
        Span(rank, lane, (start - origin) / 1e6, (end - origin) / 1e6)
        for rank, spans in enumerate(everyone)
        for lane, start, end in spans
    ]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(text)}</text>'


def draw(profiles: dict[str, list[Span]]) -> str:
    """An SVG picture with a panel for each profile, all on one scale."""
    longest = max(span.end for spans in profiles.values() for span in spans)
    scale, y, parts = _WIDTH / longest, 0, []
    for title, spans in profiles.items():
        y += 30
        length = max(span.end for span in spans)
        parts.append(_text(8, y - 8, f"{title}: {length:.1f} ms", 'font-weight="bold"'))
        used = {(span.rank, span.lane) for span in spans}
        for rank, lane in sorted(used, key=lambda each: (each[0], list(_LANES).index(each[1]))):
            parts.append(_text(8, y + 11, f"rank {rank} {lane}"))
            parts += [
                f'<rect x="{_LEFT + span.start * scale:.1f}" y="{y}" height="{_LANE - 3}" '
                f'width="{max((span.end - span.start) * scale - 0.5, 0.4):.1f}" '
                f'fill="{_LANES[lane]}"/>'
                for span in spans
                if (span.rank, span.lane) == (rank, lane)
            ]
            y += _LANE
    for tick in range(0, int(longest) + 1, max(1, round(longest / 10))):
        parts.append(_text(_LEFT + tick * scale, y + 16, f"{tick} ms", 'text-anchor="middle"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" version="1.1" width="{_LEFT + _WIDTH + 30}" '
        f'height="{y + 26}" font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
