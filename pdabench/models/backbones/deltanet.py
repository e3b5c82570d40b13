"""Yang et al.'s DeltaNet, with Grazzi et al.'s negative eigenvalues and DeltaProduct's reflections.

A step multiplies the memory by I − βkkᵀ once for each reflection. β goes up to 2 where negative
eigenvalues are allowed, and otherwise to 1.
"""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from pdabench.models.backbones.matrix_memory import MatrixMemory, SelectiveDecay, Terms
from pdabench.models.backbones.recurrent import State
from pdabench.models.backbones.residual import (
    HeadNorm,
    RecurrentMixer,
    ShortConvolution,
    head_size,
)


class DeltaRule(RecurrentMixer):
    """The DeltaNet token mixer, with its authors' defaults.

    `biases` adds a bias to β's projection and to the convolution. The memory is preserved exactly
    only when β is at an end of its range. `steepness` scales β's logit, so a value above 1 makes
    the sigmoid saturate sooner.
    """

    def __init__(
        self,
        width: int,
        heads: PositiveInt = 4,
        reflections: PositiveInt = 1,
        negative_eigenvalues: bool = True,
        gated: bool = False,
        convolution: PositiveInt = 4,
        biases: bool = False,
        steepness: PositiveFloat = 1,
    ) -> None:
        super().__init__()
        # A normalised one-dimensional key is ±1, which has no gradient.
        size = head_size(width, heads, least=2)
        self.heads, self.reflections, self.steepness = heads, reflections, steepness
        self.largest_strength = 2 if negative_eigenvalues else 1
        channels = (1 + 2 * reflections) * heads * size
        self.qkv = nn.Linear(width, channels, bias=False)
        self.convolution = (
            ShortConvolution(channels, convolution, biases) if convolution > 1 else None
        )
        self.to_strength = nn.Linear(width, reflections * heads, biases)
        with torch.no_grad():
            for weights in self.to_strength.parameters():
                weights.div_(steepness)
        self.gate = (
            nn.Sequential(nn.Linear(width, heads, False), SelectiveDecay(heads)) if gated else None
        )
        self.memory = MatrixMemory(heads, size, size, erases=True)
        self.norm = HeadNorm(heads, size, centred=False)
        self.out = nn.Linear(heads * size, width, bias=False)
        self.parts = ("memory", "convolution") if self.convolution else ("memory",)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        qkv = self.qkv(inputs)
        qkv = self.convolution(qkv) if self.convolution else silu(qkv)
        # Each reflection is a step of its own.
        terms = Terms(*(term.flatten(1, 2) for term in self._terms(inputs, qkv)))
        outputs = self.memory(terms)[:, self.reflections - 1 :: self.reflections]
        return self.out(self.norm(outputs))

    def start(self, prepared: Tensor) -> State:
        earlier = [self.convolution.start(prepared)] if self.convolution else []
        return self.memory.start(prepared), *earlier

    def step(self, prepared: Tensor, state: State) -> tuple[Tensor, State]:
        memory, *earlier = state
        if self.convolution:
            qkv, earlier[0] = self.convolution.step(self.qkv(prepared), earlier[0])
        else:
            qkv = silu(self.qkv(prepared))
        for terms in zip(*(term.unbind(1) for term in self._terms(prepared, qkv)), strict=True):
            output, memory = self.memory.step(Terms(*terms), memory)
        return self.out(self.norm(output)), (memory, *earlier)

    def _terms(self, inputs: Tensor, qkv: Tensor) -> Terms:
        """Return the memory's inputs: (..., reflections, heads), plus a last axis for vectors."""
        count = self.reflections
        vectors = qkv.unflatten(-1, (1 + 2 * count, self.heads, -1))
        directions, value = vectors.split([1 + count, count], -3)
        scale = ((directions * directions).sum(-1, keepdim=True) + 1e-6).rsqrt()
        query, key = (directions * scale).split([1, count], -3)
        strength = self.largest_strength * (self.steepness * self.to_strength(inputs)).sigmoid()
        strength = strength.unflatten(-1, (count, self.heads))
        if self.gate is None:
            log_decay = torch.zeros_like(strength)
        else:
            log_decay = pad(self.gate(inputs)[1][..., None, :], (0, 0, 0, count - 1))
        return Terms(query.expand_as(key), key, value, strength, log_decay)


class DeltaProduct(DeltaRule):
    """Siems et al.'s DeltaProduct, which is DeltaNet with two reflections in each step."""

    def __init__(
        self,
        width: int,
        heads: PositiveInt = 4,
        reflections: PositiveInt = 2,
        negative_eigenvalues: bool = True,
        gated: bool = False,
        convolution: PositiveInt = 4,
    ) -> None:
        super().__init__(width, heads, reflections, negative_eigenvalues, gated, convolution)
