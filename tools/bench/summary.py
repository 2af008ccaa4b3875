"""Makes the table and the plot of the performance page from runs of `tutti bench --json --against`.
It also lists the cases that are slower than the other library, or than at a larger size.

example: python3 tools/bench/summary.py --plot docs/speed.svg runs/*.json
"""

import argparse
import json
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

KIB, MIB = 1 << 10, 1 << 20
ORDINARY, EAGER, WINDOWS = "ordinary, in a graph", "ordinary, eager", "windows, in a graph"
KINDS = {(False, "graph"): ORDINARY, (False, "eager"): EAGER, (True, "graph"): WINDOWS}
BANDS = [
    (ORDINARY, KIB, 32 * KIB),
    (ORDINARY, 64 * KIB, 16 * MIB),
    (ORDINARY, 32 * MIB, 256 * MIB),
    (EAGER, KIB, 32 * KIB),
    (WINDOWS, KIB, MIB),
    (WINDOWS, 2 * MIB, 256 * MIB),
]
SLOWER = 0.95  # the noise of one case is about that much
SLOWER_THAN_LARGER = 1.2


@dataclass
class Case:
    buffers: str
    ranks: int
    size: int
    ratio: float
    series: str  # the same for cases that differ only in size
    microseconds: float


def read(path: Path) -> list[Case]:
    try:
        run = json.loads(path.read_bytes())
        if run["version"] != 1:
            raise SystemExit(f"{path} is of version {run['version']}, expected 1")
        return [
            Case(
                KINDS.get((run["windows"], each["mode"]), ""),
                run["ranks"],
                each["bytes"],
                each["ratio"],
                f"{path.name}: {each['collective']}, {each['type']}, {each['mode']}",
                each["microseconds"],
            )
            for each in run["results"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is not from tutti bench --json --against: {error!r}") from error


def name_of(size: int) -> str:
    return f"{size / MIB:g} MiB" if size >= MIB else f"{size / KIB:g} KiB"


def mean(cases: list[Case], buffers: str, ranks: int, least: int, most: int) -> float | None:
    ratios = [
        each.ratio
        for each in cases
        if (each.buffers, each.ranks) == (buffers, ranks) and least <= each.size <= most
    ]
    return geometric_mean(ratios) if ratios else None


def table(cases: list[Case]) -> str:
    counts = sorted({each.ranks for each in cases})
    rows = [
        ["buffers", "sizes", *(f"{ranks} ranks" for ranks in counts)],
        ["---"] * (2 + len(counts)),
    ]
    for buffers, least, most in BANDS:
        means = [mean(cases, buffers, ranks, least, most) for ranks in counts]
        cells = [f"{each:.2f}x" if each else "" for each in means]
        rows.append([buffers, f"{name_of(least)} to {name_of(most)}", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def exceptions(cases: list[Case]) -> list[str]:
    slower = [
        f"{each.series}, {name_of(each.size)}: {each.ratio:.2f}x"
        for each in cases
        if each.ratio < SLOWER
    ]
    by_size = sorted(cases, key=lambda each: each.size)
    overtaken = {
        (small.series, small.size): f"{small.series}, {name_of(small.size)}: "
        f"{small.microseconds:g} us, but {name_of(large.size)} takes {large.microseconds:g}"
        for small, large in combinations(by_size, 2)
        if small.series == large.series
        and small.microseconds > SLOWER_THAN_LARGER * large.microseconds
    }
    return [*slower, *overtaken.values()]


def plot(cases: list[Case], path: Path) -> None:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, buffers in zip(figure.subplots(1, 2, sharey=True), (ORDINARY, WINDOWS), strict=True):
        for ranks in sorted({each.ranks for each in cases if each.buffers == buffers}):
            sizes = sorted(
                {each.size for each in cases if (each.buffers, each.ranks) == (buffers, ranks)}
            )
            means = [mean(cases, buffers, ranks, size, size) for size in sizes]
            axes.plot(sizes, means, marker=".", label=f"{ranks} ranks")
        ticks = [KIB, 32 * KIB, MIB, 16 * MIB, 256 * MIB]
        axes.axhline(1, color="grey", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, map(name_of, ticks))
        axes.set_title(buffers)
    figure.axes[0].set(ylabel="the other library's time over Tutti's", ylim=(0, None))
    figure.axes[0].legend(loc="lower left", ncols=3)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tutti"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+", metavar="JSON")
    parser.add_argument("--plot", type=Path, metavar="SVG")
    options = parser.parse_args()
    cases = [case for path in options.runs for case in read(path)]
    print(table(cases), *exceptions(cases), sep="\n")
    if options.plot:
        plot(cases, options.plot)


if __name__ == "__main__":
    main()
