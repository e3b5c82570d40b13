"""The Transformer of the paper's released code: one pre-norm layer, applied again at each depth."""

from collections.abc import Callable

from pydantic import PositiveInt
from torch import Tensor, nn

from pdabench.models.backbones.attention import Dropout, DropoutRate, SelfAttention
from pdabench.models.backbones.paper_transformer import DROPOUT, FEED_FORWARD, HEADS
from pdabench.models.backbones.positions import sinusoids

_HEAD_SIZE = 2


class _Pass(nn.Module):
    """One use of the shared layer. As a module, it is a layer that probes can find."""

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
