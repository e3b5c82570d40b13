"""The registry of backbones, in `models/backbones`. Named as text, so a config needs no torch."""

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
    "deltanet": "deltanet:DeltaNet",
    "mamba2": "mamba2:Mamba2",
    "slstm": "slstm:SLSTM",
    "mlstm": "mlstm:MLSTM",
    "stack_attention": "stack_attention:StackAttention",
}


def hf_type(backbone: str) -> str | None:
    """Return the type in `hf:MODEL_TYPE`, or None. `hf:Class` is in a user's module `hf`."""
    prefix, _, name = backbone.partition(":")
    return name if prefix == "hf" and not name[:1].isupper() else None
