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
}
