"""pip, into a fresh environment."""

import os
import sys

import pytest
from outside import check_command, run


def check_installation(python, folder, *arguments, **variables):
    run(python, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--no-cache-dir", *arguments, **variables)
    script = "import tutti; print('tutti', tutti.version())"
    version = run(folder / "bin" / "python", "-c", script, folder=folder)
    assert version == run(folder / "bin" / "tutti", "--version")
    check_command(folder / "bin" / "tutti")


def test_the_wheel_serves_the_oldest_python(release, tmp_path):
    (wheel,) = release.glob("tutti-*-py3-none-manylinux_2_*.whl")
    check_installation(os.environ["TEST_OLD_PYTHON"], tmp_path, "--no-index", wheel)
    (package,) = tmp_path.glob("lib/python3.10/site-packages/tutti")
    run(tmp_path / "bin" / "python", "-m", "compileall", "-f", package)
    ignored = run(tmp_path / "bin" / "tutti", "run", "grep", "SigIgn", "/proc/self/status")
    assert ignored == run("grep", "SigIgn", "/proc/self/status")


def test_the_same_wheel_serves_a_newer_python(release, tmp_path):
    check_installation(sys.executable, tmp_path, "--no-index", *release.glob("*.whl"))


@pytest.mark.own_build
def test_a_git_url(repository, tmp_path):
    url = f"git+{repository[0]}"
    check_installation(sys.executable, tmp_path, url, TUTTI_CUDA_ARCHITECTURES="90")
