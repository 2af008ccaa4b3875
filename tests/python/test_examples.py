"""The small examples, started as their own first lines say."""

import importlib.util
import subprocess
import sys

import pytest

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"), [("all_reduce", "the sum is 3"), ("parallel_mlp", "64 tokens match")]
)
def test_example(name, text, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    script = importlib.util.find_spec(name).origin
    output = subprocess.check_output([*TORCHRUN, *LOOPBACK, script], text=True, timeout=240)
    assert output.count(text) == 2
