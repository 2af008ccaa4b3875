"""The script that makes the performance page's table."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "tools/bench/summary.py"


def summarise(folder, results, *options):
    path = folder / "run.json"
    usual = {"collective": "reduce", "type": "int32", "mode": "graph", "microseconds": 5}
    results = [usual | each for each in results]
    path.write_text(json.dumps({"version": 1, "ranks": 2, "windows": False, "results": results}))
    return subprocess.run([sys.executable, SCRIPT, path, *options], capture_output=True, text=True)


def test_a_cell_is_the_geometric_mean_of_its_band(tmp_path):
    ratios = {1 << 10: 2, 32 << 10: 8, 64 << 10: 3}
    results = [{"mode": "graph", "bytes": size, "ratio": ratio} for size, ratio in ratios.items()]
    lines = summarise(tmp_path, results, "--plot", tmp_path / "plot.svg").stdout.splitlines()
    assert [line.split("|")[3].strip() for line in lines[2:]] == ["4.00x", "3.00x", "", "", "", ""]
    assert "2 ranks" in (tmp_path / "plot.svg").read_text()


def test_slow_cases_are_listed(tmp_path):
    results = [
        {"bytes": 1 << 10, "ratio": 0.9},
        {"bytes": 2 << 10, "ratio": 2, "microseconds": 9},
        {"bytes": 4 << 10, "ratio": 2, "microseconds": 7},
        {"bytes": 8 << 10, "ratio": 2, "microseconds": 1, "type": "float32"},
    ]
    assert summarise(tmp_path, results).stdout.splitlines()[8:] == [
        "run.json: reduce, int32, graph, 1 KiB: 0.90x",
        "run.json: reduce, int32, graph, 2 KiB: 9 us, but 4 KiB takes 7",
    ]


def test_a_run_with_no_other_library_is_named(tmp_path):
    result = summarise(tmp_path, [{"mode": "graph", "bytes": 1024}])
    assert result.returncode == 1
    assert "run.json is not from tutti bench --json --against" in result.stderr
