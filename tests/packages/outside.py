"""What a user has who is outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "c"
SIMULATOR = Path(os.environ["TEST_SIMULATOR"])
SIMULATED = {"LD_LIBRARY_PATH": str(SIMULATOR), "SIM_MACHINE": "hgx"}


def run(*command, folder=None, status=0, **variables):
    """Returns all that the command prints. Nothing tells the loader where a library is."""
    if "/" not in str(command[0]) and shutil.which(command[0]) is None:
        pytest.skip(f"there is no {command[0]}")
    inherited = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    done = subprocess.run(
        command,
        cwd=folder,
        env=inherited | {"NCCL_SOCKET_IFNAME": "lo"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def documented(name):
    """The code block of docs/install.md that starts with that file's name in a comment."""
    page = (ROOT / "docs" / "install.md").read_text()
    return re.search(rf"```\w+\n# {re.escape(name)}\n(.*?)```", page, re.DOTALL)[1]


def check_sums(output):
    assert sorted(re.findall(r"rank (\d): the sum is 10", output)) == list("0123")


def check_hwloc(*command, **variables):
    """The command loads Tutti's own hwloc, and not the system's. Returns all that it loads."""
    output = run(*command, LD_DEBUG="files", **variables)
    loaded = re.findall(r"calling init: (.+)", output)
    assert [path for path in loaded if "/libhwloc" in path] == []
    assert [path for path in loaded if path.endswith("/libtutti-hwloc.so.15")] != []
    assert "Tutti WARN" not in output
    return loaded


def check_carried_hwloc(tutti):
    """The command and the library each load it, with its own libudev, and its licence is there."""
    check_hwloc(tutti, "bench", "--ranks", "2", "--sizes", "1K", **SIMULATED)
    loaded = check_hwloc(tutti, "topo")
    assert [path for path in loaded if "/libudev" in path] == []
    (library,) = {Path(path).resolve() for path in loaded if "hwloc" in path}
    licence = library.parents[1] / "share/doc/tutti/libhwloc15.copyright"
    assert "Redistribution" in licence.read_text()


def check_command(tutti):
    """It sums across processes, serves NCCL's calls, and reads the machine with its own hwloc."""
    output = run(tutti, "bench", "--ranks", "3", "--sizes", "1K,1M", TUTTI_BACKEND="host")
    assert "Every result was checked, and is right." in output
    assert "/lib/tutti/libnccl.so.2" in run(tutti, "run", "cat", "/proc/self/maps")
    hook = Path(run(tutti, "run", "printenv", "PYTHONPATH").strip().split(":")[0])
    assert (hook.parent / "transformer_engine" / "__init__.py").is_file()
    check_carried_hwloc(tutti)
