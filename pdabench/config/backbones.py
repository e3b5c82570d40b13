"""The registry of backbones, in `models/backbones`. Named as text, so a config needs no torch."""

BACKBONES = {
    "lstm": "lstm:LSTM",
    "transformer_decoder": "transformer:TransformerDecoder",
    "transformer_encoder": "transformer:TransformerEncoder",
    "rnn": "rnn:RNN",
    "gru": "gru:GRU",
    "grid_lstm": "grid_lstm:GridLSTM",
    "ntm": "ntm:NTM",
    "stack_rnn": "stack_rnn:StackRNN",
    "linear_rnn": "linear_rnn:LinearRNN",
}
