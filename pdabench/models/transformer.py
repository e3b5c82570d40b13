"""The Transformer of the paper's text: `nn.TransformerEncoderLayer`, at any width."""

from torch import Tensor, nn

from pdabench.models.layers import FEED_FORWARD, HEADS, Dropout, SelfAttention, sinusoids


class _Layer(nn.Module):
    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        self.attention = SelfAttention(width, -(-width // HEADS), causal)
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

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.widen = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(_Layer(hidden_size, self.causal) for _ in range(layers))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden: Tensor = self.widen(inputs)
        hidden = hidden + sinusoids(hidden.shape[1], hidden)
        for layer in self.layers:
            hidden = layer(hidden, lengths)
        return hidden


class TransformerDecoder(TransformerEncoder):
    causal = True
