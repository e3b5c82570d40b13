"""The paper's Transformers at any width: as its text describes them, and as its code does."""

from collections.abc import Callable
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from pdabench.models.backbones.attention import Dropout, DropoutRate, SelfAttention, sinusoids

HEADS = 8
FEED_FORWARD = 32
DROPOUT = 0.1

_HEAD_SIZE = 2


class _Layer(nn.Module):
    """A post-norm layer with ReLU, as in torch's `TransformerEncoderLayer`."""

    def __init__(self, attention: SelfAttention, width: int, middle: int, dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.feed_forward = nn.Sequential(
            nn.Linear(width, middle), nn.ReLU(), Dropout(dropout), nn.Linear(middle, width)
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.norm1(hidden + self.dropout(self.attention(hidden, lengths)))
        return self.norm2(hidden + self.dropout(self.feed_forward(hidden)))


class TransformerEncoder(nn.Module):
    """A bidirectional Transformer: (batch, time, input_size) to (batch, time, hidden_size)."""

    causal = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        positions: Literal["sinusoidal", "rotary", "none"] = "sinusoidal",
        heads: PositiveInt = HEADS,
        feed_forward: PositiveInt = FEED_FORWARD,
        dropout: DropoutRate = DROPOUT,
    ) -> None:
        super().__init__()
        self._adds_sinusoids = positions == "sinusoidal"
        self.widen, self.layers = nn.Linear(input_size, hidden_size), nn.ModuleList()
        for _ in range(layers):
            attention = SelfAttention(
                hidden_size,
                heads,
                causal=self.causal,
                dropout=dropout,
                relative="rotary" if positions == "rotary" else None,
            )
            self.layers.append(_Layer(attention, hidden_size, feed_forward, dropout))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden: Tensor = self.widen(inputs)
        if self._adds_sinusoids:
            hidden = hidden + sinusoids(hidden.shape[1], hidden)
        for layer in self.layers:
            hidden = layer(hidden, lengths)
        return hidden


class TransformerDecoder(TransformerEncoder):
    """The encoder with a causal mask."""

    causal = True


class _Pass(nn.Module):
    """One application of the shared layer. It is a module so that probes can hook each depth."""

    def forward(self, hidden: Tensor, layer: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        return layer(hidden, *arguments)


class PublishedEncoder(nn.Module):
    """The Transformer of the paper's released code: one pre-norm layer, applied at each depth.

    Its input is as wide as its output.
    """

    causal = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        heads: PositiveInt = HEADS,
        feed_forward: PositiveInt = FEED_FORWARD,
        dropout: DropoutRate = DROPOUT,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Pass() for _ in range(layers))
        self.attention = SelfAttention(
            hidden_size,
            heads,
            causal=self.causal,
            dropout=dropout,
            head_size=_HEAD_SIZE,
            bias=False,
        )
        self.feed_forward = nn.Sequential(
            *(nn.Linear(hidden_size, feed_forward), nn.ReLU(), Dropout(dropout)),
            *(nn.Linear(feed_forward, hidden_size), nn.ReLU(), Dropout(dropout)),
        )
        self.norm1, self.norm2 = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)
        self.dropout = Dropout(dropout)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden: Tensor = self.dropout(inputs)
        positions = sinusoids(hidden.shape[1], hidden)
        for use, signal in zip(self.layers, sinusoids(len(self.layers), hidden), strict=True):
            hidden = use(hidden, self._layer, positions + signal, lengths)
        return hidden

    def _layer(self, hidden: Tensor, signals: Tensor, lengths: Tensor) -> Tensor:
        hidden = hidden + signals
        hidden = self.dropout(hidden + self.attention(self.norm1(hidden), lengths))
        return self.dropout(hidden + self.feed_forward(self.norm2(hidden)))


class PublishedDecoder(PublishedEncoder):
    """The published encoder with a causal mask."""

    causal = True
