"""The Transformer of the paper's text: `nn.TransformerEncoderLayer`, at any width."""

from typing import Literal

from torch import Tensor, nn

from pdabench.models.backbones.layers import FEED_FORWARD, HEADS, Dropout, SelfAttention, sinusoids


class _Layer(nn.Module):
    def __init__(self, width: int, causal: bool, rotary: bool) -> None:
        super().__init__()
        head_size = -(-width // HEADS)
        head_size += head_size % 2 if rotary else 0
        self.attention = SelfAttention(width, head_size, causal, rotary=rotary)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, FEED_FORWARD), nn.ReLU(), Dropout(), nn.Linear(FEED_FORWARD, width)
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout()

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.norm1(hidden + self.dropout(self.attention(hidden, lengths)))
        return self.norm2(hidden + self.dropout(self.feed_forward(hidden)))


class TransformerEncoder(nn.Module):
    causal = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layers: int,
        positions: Literal["sinusoidal", "rotary", "none"] = "sinusoidal",
    ) -> None:
        super().__init__()
        self._adds_sinusoids, rotary = positions == "sinusoidal", positions == "rotary"
        self.widen = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(_Layer(hidden_size, self.causal, rotary) for _ in range(layers))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden: Tensor = self.widen(inputs)
        if self._adds_sinusoids:
            hidden = hidden + sinusoids(hidden.shape[1], hidden)
        for layer in self.layers:
            hidden = layer(hidden, lengths)
        return hidden


class TransformerDecoder(TransformerEncoder):
    causal = True
