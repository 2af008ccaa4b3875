"""tutti.megatron, against the stock layers. On a GPU, preload the NCCL that those are to run on."""

import itertools
import re
import sys
import warnings

import cpu_as_gpu
import llama
import pytest
import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.spec_utils import import_module
from ranks import HAS_GPU, difference, run_ranks

import tutti.megatron
from tutti.megatron._modules import StockNorm
from tutti.megatron._spec import replace_modules
from tutti.torch import communicator
from tutti.torch._exchange import OverlappedExchange

TINY = {"num_layers": 2, "hidden_size": 64, "ffn_hidden_size": 96, "num_attention_heads": 16}
SHAPE, LENGTH, STEPS = (llama.SMALL, 512, 20) if HAS_GPU else (TINY, 32, 4)
VOCABULARY = 1024 if HAS_GPU else 128
SETTINGS = {"CUDA_DEVICE_MAX_CONNECTIONS": 1, "NCCL_MULTI_RANK_GPU_ENABLE": 1}
# Rounding to bfloat16 is off by up to 2^-9, and a gradient has been through dozens of those.
GRADIENT_TOLERANCE, LOSS_TOLERANCE = 3e-2, 1e-2


def prepare():
    torch.compiler.set_stance(
        "force_eager"
    )  # Megatron's fusions take longer to compile than to run
    if not HAS_GPU:
        cpu_as_gpu.pretend()


def make_pair(tp, pp, folder, **changes):
    """A stock model, and one with Tutti's layers that has loaded its distributed checkpoint."""
    prepare()
    llama.start(tp, pp)
    norms = {StockNorm: tutti.megatron.Norm}
    specs = [
        replace_modules(get_gpt_layer_local_spec(normalization="RMSNorm"), norms),
        import_module(("tutti.megatron", "layer_spec")),  # as --spec does
    ]
    pair = [
        llama.Trainer(llama.make_config(tp, pp, **SHAPE, **changes), spec, VOCABULARY)
        for spec in specs
    ]
    stock, ours = (dict(each.gpt.named_parameters()) for each in pair)
    assert stock.keys() == ours.keys()
    for name, parameter in stock.items():
        if name.endswith("bias"):
            parameter.data.copy_(torch.linspace(-0.1, 0.1, len(parameter)))
    assert not all(torch.equal(stock[name], ours[name]) for name in stock)
    layout = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    dist_checkpointing.save(pair[0].gpt.sharded_state_dict(metadata=layout), str(folder))
    loaded = dist_checkpointing.load(pair[1].gpt.sharded_state_dict(metadata=layout), str(folder))
    pair[1].gpt.load_state_dict(loaded)
    assert all(torch.equal(stock[name], ours[name]) for name in stock)
    for trainer in pair:
        trainer.optimizer.reload_model_params()
    return pair


def compare_gradients(stock, ours):
    pairs = zip(stock.gpt.parameters(), ours.gpt.parameters(), strict=True)
    worst = max(difference(got.main_grad, right.main_grad) for right, got in pairs)
    assert worst < GRADIENT_TOLERANCE
    return worst


def train_both(stock, ours, steps):
    """The two drift apart, so gradients are compared at equal weights: first and last."""
    lengths = itertools.cycle([LENGTH // 2, LENGTH, 3 * LENGTH // 4])
    losses, worst = [], 0
    for step in range(steps + 1):
        if step == steps:
            ours.gpt.load_state_dict(stock.gpt.state_dict())
        length = next(lengths)
        losses.append([each.backward(step, length) for each in (stock, ours)])
        if step in (0, steps):
            worst = max(worst, compare_gradients(stock, ours))
        for trainer in (stock, ours):
            assert trainer.optimizer.step()[0]
    if parallel_state.is_pipeline_last_stage():
        apart = max(abs(got / right - 1) for right, got in losses)
        assert apart < LOSS_TOLERANCE
        assert steps < 20 or losses[-1][1] < losses[0][1] - 0.5
        if dist.get_rank() == dist.get_world_size() - 1:
            fall = f"{losses[0][1]:.3f} to {losses[-1][1]:.3f}"
            print(f"loss {fall}, within {apart:.2%} of the stock one; gradients within {worst:.2%}")


def training(tp, pp, folder, changes, fuses, with_mpi):
    if with_mpi:
        from mpi4py import MPI

        assert MPI.Is_initialized()
    stock, ours = make_pair(tp, pp, folder, **changes)
    for module in ours.gpt.modules():
        module.accumulates = fuses  # the stock output layer would need Apex for the config's flag
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Tutti does not overlap")
        train_both(stock, ours, STEPS)
    exchange = communicator(parallel_state.get_tensor_model_parallel_group()).exchange
    assert isinstance(exchange, OverlappedExchange) and exchange._scatterer.capacity > 0
    dist.destroy_process_group()


def train(ranks, tp, pp, folder, changes=None, fuses=False, with_mpi=False):
    arguments = tp, pp, folder, changes or {}, fuses, with_mpi
    run_ranks(ranks, training, *arguments, settings=SETTINGS, joins=False)


def test_tp2(tmp_path):
    train(2, 2, 1, tmp_path, with_mpi=HAS_GPU)


@pytest.mark.slow
def test_tp8(tmp_path):
    train(8, 8, 1, tmp_path)


def test_tp2_pp2_dp2_with_fused_accumulation(tmp_path):
    train(8, 2, 2, tmp_path, fuses=True)


def test_bias_layer_norm_and_recomputation(tmp_path):
    changes = {"add_bias_linear": True, "normalization": "LayerNorm", "gated_linear_unit": False}
    changes |= {"recompute_granularity": "full", "recompute_method": "uniform"}
    train(2, 2, 1, tmp_path, changes | {"recompute_num_layers": 1})


def without_sequence_parallelism(folder):
    stock, ours = make_pair(2, 1, folder, sequence_parallel=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        train_both(stock, ours, 2)
    said = [str(each.message) for each in said if "Tutti" in str(each.message)]
    assert len(said) == 1 and said[0].endswith("sequence_parallel is off")
    dist.destroy_process_group()


def test_what_cannot_overlap_runs_and_says_why_once(tmp_path):
    run_ranks(2, without_sequence_parallelism, tmp_path, settings=SETTINGS, joins=False)


def fusion_without_apex():
    prepare()
    llama.start(2, 1)
    config = llama.make_config(2, 1, **SHAPE, gradient_accumulation_fusion=True)
    layer = tutti.megatron.ColumnParallelLinear(
        16, 8, config=config, init_method=config.init_method
    )
    layer.weight.main_grad = torch.full_like(layer.weight, 0.25, dtype=torch.float32)
    layer(torch.ones(3, 1, 16, dtype=torch.bfloat16).cuda())[0].sum().backward()
    assert layer.weight.grad is None and layer.weight.main_grad.eq(6.25).all()
    assert layer.bias.grad.eq(6).all() and isinstance(layer, tensor_parallel.ColumnParallelLinear)
    dist.destroy_process_group()


def test_fused_accumulation_needs_no_apex():
    run_ranks(2, fusion_without_apex, settings=SETTINGS, joins=False)


def example():
    sys.argv[1:] = ["--steps", "3", "--layers", "1"]
    prepare()
    llama.main()


@pytest.mark.skipif(HAS_GPU, reason="the GPU suite runs it under torchrun")
@pytest.mark.slow
def test_the_example_learns(capfd):
    run_ranks(2, example, settings=SETTINGS, joins=False)
    steps = re.findall(r"(\d+) tokens, loss ([\d.]+)", capfd.readouterr().out)
    assert [int(length) for length, _ in steps] == [512, 256, 384]
    assert float(steps[2][1]) < float(steps[0][1])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("self_attention.linear_qkv.layer_norm_weight", ["input_layernorm.weight"]),
        ("mlp.linear_fc1.layer_norm_bias", ["pre_mlp_layernorm.bias"]),
        ("mlp.linear_fc1.weight", ["mlp.linear_fc1.weight"]),
        ("self_attention.core_attention._extra_state", []),
    ],
)
def test_transformer_engine_keys_are_renamed(theirs, ours):
    renamed = tutti.megatron.rename_transformer_engine_keys({f"decoder.layers.3.{theirs}": 7})
    assert renamed == {f"decoder.layers.3.{key}": 7 for key in ours}
