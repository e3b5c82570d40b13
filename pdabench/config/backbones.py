"""The registry of backbones, in `models/backbones`. Named as text, so a config needs no torch."""

import re

BACKBONES = {
    "lstm": "lstm:LSTM",
    "transformer": "transformer:Transformer",
    "transformer_decoder": "paper_transformer:TransformerDecoder",
    "transformer_encoder": "paper_transformer:TransformerEncoder",
    "rnn": "rnn:RNN",
    "gru": "gru:GRU",
    "grid_lstm": "grid_lstm:GridLSTM",
    "ntm": "ntm:NTM",
    "stack_rnn": "stack_rnn:StackRNN",
    "linear_rnn": "linear_rnn:LinearRNN",
    "deltanet": "deltanet:DeltaRule",
    "deltaproduct": "deltanet:DeltaProduct",
    "mamba2": "mamba2:StateSpace",
    "slstm": "slstm:ScalarLSTM",
    "mlstm": "mlstm:MatrixLSTM",
    "stack_attention": "stack_attention:StackAttention",
}
MIXER = "mixer:"
MIXERS = {
    "attention": "transformer",
    **{name: name for name in ("deltanet", "deltaproduct", "mamba2", "slstm", "mlstm")},
}
"""Each built-in mixer, with the backbone that has it in every layer."""

# A plus that is part of a file's path follows neither a built-in name nor the name of a class.
_PART = re.compile(r"(\w+|.+?:[\w.]+|.+)(?:\+|$)")


def mixers_in(backbone: str) -> list[str]:
    """Return the parts of `mixer:A+B`, or none for another backbone.

    `mixer:Class` is a whole backbone in a user's module `mixer`.
    """
    parts = backbone.removeprefix(MIXER)
    if parts == backbone or (parts[:1].isupper() and parts.isidentifier()):
        return []
    return _PART.findall(parts) or [""]


def hf_type(backbone: str) -> str | None:
    """Return the type in `hf:MODEL_TYPE`, or None. `hf:Class` is in a user's module `hf`."""
    prefix, _, name = backbone.partition(":")
    return name if prefix == "hf" and not name[:1].isupper() else None
