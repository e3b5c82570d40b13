"""Each mixer beside an outside implementation with the same weights, for tests and benchmarks."""

import importlib.util
import os
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pdabench.models.backbones.deltanet import DeltaRule
from pdabench.models.backbones.mamba2 import StateSpace
from pdabench.models.backbones.mlstm import MatrixLSTM
from pdabench.models.backbones.slstm import ScalarLSTM

Pair = tuple[nn.Module, Callable[[Tensor], Tensor]]
Prepare = Callable[[Any], Any]
"""Changes our mixer's weights, before they are copied."""

HEADS = 4
os.environ.setdefault("USE_HUB_KERNELS", "0")


def _delta_terms(ours: Any, inputs: Tensor, reflections: int) -> tuple[Tensor, ...]:
    """The query, key, value, strength and decay, as the libraries' operators take them."""
    qkv = silu(ours.qkv(inputs)).unflatten(-1, (1 + 2 * reflections, HEADS, -1))
    query, key, value = (part.flatten(1, 2) for part in qkv.split([1, reflections, reflections], 2))
    strength = 2 * ours.to_strength(inputs).sigmoid().view(len(inputs), -1, HEADS)
    query, key = (part / (part.square().sum(-1, True) + 1e-6).sqrt() for part in (query, key))
    return query, key, value, strength, ours.gate(inputs)[1]


def gated_deltanet(width: int, prepare: Prepare) -> Pair:
    """The chunked operator of Qwen3-Next in `transformers`."""
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    ours = prepare(DeltaRule(width, HEADS, 1, True, True, 1))

    def theirs(inputs: Tensor) -> Tensor:
        query, key, value, strength, decay = _delta_terms(ours, inputs, 1)
        query = query * query.shape[-1] ** 0.5
        return ours.out(
            ours.norm(torch_chunk_gated_delta_rule(query, key, value, decay, strength)[0])
        )

    return ours, theirs


def delta_product(width: int, prepare: Prepare) -> Pair:
    """The plain operator of `fla-core`. Its package needs Triton, so the file runs by itself."""
    package = importlib.util.find_spec("fla")
    assert package and package.submodule_search_locations
    path = Path(package.submodule_search_locations[0], "ops/gated_delta_product/naive.py")
    operator = runpy.run_path(str(path))["naive_recurrent_gated_delta_product"]
    ours = prepare(DeltaRule(width, HEADS, 2, True, True, 1))

    def theirs(inputs: Tensor) -> Tensor:
        query, key, value, strength, decay = _delta_terms(ours, inputs, 2)
        outputs, _ = operator(query, key, value, decay, strength, scale=1, num_householder=2)
        return ours.out(ours.norm(outputs))

    return ours, theirs


def mamba2(width: int, prepare: Prepare) -> Pair:
    from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

    ours = prepare(StateSpace(width, HEADS, 16, 2, 4))
    sizes: Any = {"hidden_size": width, "num_heads": HEADS, "head_dim": 2 * width // HEADS}
    theirs = Mamba2Mixer(Mamba2Config(**sizes, state_size=16, n_groups=1, chunk_size=32), 0)
    theirs.load_state_dict(
        {
            "in_proj.weight": torch.cat(
                [m.weight for m in (ours.to_gate, ours.to_xbc, ours.to_step)]
            ),
            "conv1d.weight": ours.convolution.weight.T[:, None],
            "conv1d.bias": ours.convolution.bias,
            "dt_bias": ours.decay.step_bias,
            "A_log": ours.decay.log_rate,
            "D": ours.skip,
            "norm.weight": ours.norm.weight,
            "out_proj.weight": ours.out.weight,
        }
    )
    return ours, theirs


def mlstm(width: int, prepare: Prepare) -> Pair:
    """The layer of xLSTM 7B in `xlstm`. It takes lengths that are multiples of 32."""
    from xlstm.xlstm_large.model import mLSTMBackendConfig, mLSTMLayer, mLSTMLayerConfig

    ours, size = prepare(MatrixLSTM(width, HEADS)), width // HEADS
    backend = mLSTMBackendConfig(
        chunk_size=32, return_last_states=True, autocast_kernel_dtype="float32"
    )
    theirs = mLSTMLayer(mLSTMLayerConfig(width, HEADS, norm_eps=1e-5, mlstm_backend=backend))
    parts = ours.qkv.weight.view(HEADS, -1, width).split([size // 2, size // 2, size], 1)
    weights = {f"{n}.weight": part.flatten(0, 1) for n, part in zip("qkv", parts, strict=True)}
    names = {"input_gate": "igate_preact", "forget_gate": "fgate_preact"}
    names |= {"output_gate": "ogate_preact", "norm": "multihead_norm", "out": "out_proj"}
    for name, other in names.items():
        weights |= getattr(ours, name).state_dict(prefix=f"{other}.")
    theirs.load_state_dict(weights)
    return ours, lambda inputs: theirs(inputs)[0]


def slstm(width: int, prepare: Prepare) -> Pair:
    """The plain recurrence of `xlstm`."""
    from xlstm.blocks.slstm.src.vanilla import slstm_forward, slstm_forward_pointwise_slstm

    ours = prepare(ScalarLSTM(width, HEADS, 4))

    def theirs(inputs: Tensor) -> Tensor:
        gates = ours._gates(inputs, ours.convolution(inputs)).unflatten(-1, (4, -1))
        start, bias = torch.zeros(4, len(inputs), width), torch.zeros(4 * width)
        states, _, _ = slstm_forward(
            gates.permute(1, 0, 3, 2, 4).flatten(2),
            *(start, ours.memory.recurrent, bias, slstm_forward_pointwise_slstm),
        )
        return ours.out(ours.norm(states[0, 1:].transpose(0, 1).unflatten(-1, (HEADS, -1))))

    return ours, theirs


PAIRS = {pair.__name__: pair for pair in (gated_deltanet, delta_product, mamba2, mlstm, slstm)}
