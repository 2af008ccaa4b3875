"""./dev build, ./dev install and the archive, with the C examples."""

import os
import shutil
from pathlib import Path

import pytest
from outside import (
    EXAMPLES,
    ROOT,
    SIMULATED,
    SIMULATOR,
    check_carried_hwloc,
    check_command,
    check_sums,
    documented,
    run,
)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is named by a relative path, has a library of NCCL's name, and is installed into twice."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "usr" / "lib").mkdir(parents=True)
    (folder / "usr" / "lib" / "libnccl.so.2").write_text("the system's")
    for _ in range(2):
        run(ROOT / "dev", "install", "usr", folder=folder)
    return folder / "usr"


def compile_example(prefix, name, *options):
    path = str(prefix / "lib" / "pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", "tutti >= 0.1", PKG_CONFIG_PATH=path).split()
    program = prefix.parent / name
    run("gcc", EXAMPLES / f"{name}.c", "-o", program, *flags, f"-Wl,-rpath,{prefix}/lib", *options)
    return program


def test_a_copy_of_dist_carries_hwloc(tmp_path):
    run(ROOT / "dev", "build")
    check_carried_hwloc(shutil.copytree(ROOT / "dist", tmp_path / "copy") / "bin" / "tutti")


def test_nothing_shadows_nccl(prefix):
    assert [each.read_text() for each in prefix.glob("lib/libnccl*")] == ["the system's"]
    check_command(prefix / "bin" / "tutti")


def test_pkg_config(prefix):
    program = compile_example(prefix, "1_all_reduce")
    check_sums(run(program))
    assert "[libtutti.so.0]" in run("readelf", "-d", program)


def test_the_example_of_a_ring(prefix):
    lines = run(compile_example(prefix, "2_split_and_ring", "-pthread")).splitlines()
    assert sorted(lines) == [f"rank {to} has heard from rank {(to + 4) % 6}" for to in range(6)]


def test_the_example_of_gpus_on_the_simulated_driver(prefix):
    header = next(Path(os.environ["CUDA_HOME"]).resolve().glob("**/include/cuda.h"))
    options = f"-I{header.parent}", SIMULATOR / "libcuda.so.1"
    program = compile_example(prefix, "3_windows_on_gpus", *options)
    assert run(program, **SIMULATED).count("the sum is 8") == 8


def test_the_example_of_a_fused_kernel_compiles(prefix):
    """The GPU suite runs it."""
    nvcc = Path(os.environ["CUDA_HOME"]) / "bin" / "nvcc"
    source = EXAMPLES / "4_fused_kernel.cu"
    run(nvcc, "-c", source, f"-I{prefix}/include", "-o", prefix.parent / "fused.o")
    assert "tutti_window_layout" in run("nm", "-u", prefix.parent / "fused.o")


def test_cmake_on_the_archive(release, tmp_path):
    run("tar", "-xf", *release.glob("*.tar.gz"), folder=tmp_path)
    (unpacked,) = tmp_path.iterdir()
    check_command(unpacked / "bin" / "tutti")
    heading = "cmake_minimum_required(VERSION 3.16)\nproject(sum C)\n"
    (tmp_path / "CMakeLists.txt").write_text(heading + documented("CMakeLists.txt"))
    shutil.copy(EXAMPLES / "1_all_reduce.c", tmp_path / "sum.c")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={unpacked}", folder=tmp_path)
    run("cmake", "--build", "build", folder=tmp_path)
    check_sums(run(tmp_path / "build" / "sum"))
