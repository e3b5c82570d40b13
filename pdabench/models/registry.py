"""Backbones by name.

A backbone is `Class(input_size, hidden_size, layers)` with a `causal` attribute. Its
`forward(inputs, lengths)` maps (batch, time, input_size) to (batch, time, hidden_size).
"""

from torch import nn

from pdabench.models.lstm import LSTM
from pdabench.models.published_transformer import PublishedDecoder, PublishedEncoder
from pdabench.models.transformer import TransformerDecoder, TransformerEncoder

BACKBONES: dict[str, type[nn.Module]] = {
    "lstm": LSTM,
    "transformer_decoder": TransformerDecoder,
    "transformer_encoder": TransformerEncoder,
}
PUBLISHED_TRANSFORMERS: dict[str, type[nn.Module]] = {
    "transformer_decoder": PublishedDecoder,
    "transformer_encoder": PublishedEncoder,
}
