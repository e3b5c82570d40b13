"""The Transformer of the paper's released code: one pre-norm layer, applied again at each depth."""

from torch import Tensor, nn

from pdabench.models.layers import FEED_FORWARD, Dropout, SelfAttention, sinusoids

_HEAD_SIZE = 2


class PublishedEncoder(nn.Module):
    """Its input is as wide as its output."""

    causal = False

    def __init__(self, input_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        self.depth = layers
        self.attention = SelfAttention(hidden_size, _HEAD_SIZE, self.causal, bias=False)
        self.feed_forward = nn.Sequential(
            *(nn.Linear(hidden_size, FEED_FORWARD), nn.ReLU(), Dropout()),
            *(nn.Linear(FEED_FORWARD, hidden_size), nn.ReLU(), Dropout()),
        )
        self.norm1, self.norm2 = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)
        self.dropout = Dropout()

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden: Tensor = self.dropout(inputs)
        positions = sinusoids(hidden.shape[1], hidden)
        for layer_signal in sinusoids(self.depth, hidden):
            hidden = hidden + (positions + layer_signal)
            hidden = self.dropout(hidden + self.attention(self.norm1(hidden), lengths))
            hidden = self.dropout(hidden + self.feed_forward(self.norm2(hidden)))
        return hidden


class PublishedDecoder(PublishedEncoder):
    causal = True
