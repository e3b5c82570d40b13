"""An encoder-decoder with attention, and the search that any decoder shares."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from pdabench.beyond_rnn.words import BiLSTM
from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.recurrent import State, step_through

END = 0
"""The class that ends an output. As an input it starts one."""
_HYPOTHESES_AT_ONCE = 1_024


class Decoder(nn.Module, ABC):
    """`source` is (batch, time). Each tensor of a state has the batch first."""

    @abstractmethod
    def forward(self, source: Tensor, lengths: Tensor, previous: Tensor) -> Tensor:
        """Return the logits of the symbol after each of `previous`: (batch, its time, classes)."""

    @abstractmethod
    def start(self, source: Tensor, lengths: Tensor) -> State: ...

    @abstractmethod
    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the logits after one more symbol, and the new state."""

    def losses(self, source: Tensor, lengths: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        """Return -log p of each target and its end. `target` is padded with END."""
        logits = self(source, lengths, pad(target, (1, 0), value=END))
        wanted = pad(target, (0, 1), value=END)
        losses = cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none")
        is_real = torch.arange(wanted.shape[1], device=wanted.device) <= counts[:, None]
        return (losses.view_as(wanted) * is_real).sum(1)

    def search(self, source: Tensor, lengths: Tensor, most: Tensor, beam: int) -> list[list[int]]:
        """Return the likeliest output that a beam finds, of at most `most` symbols. 1 is greedy
        search.
        """
        rows = max(1, _HYPOTHESES_AT_ONCE // beam)
        parts = zip(source.split(rows), lengths.split(rows), most.split(rows), strict=True)
        return [output for part in parts for output in self._search(*part, beam)]

    def _search(self, source: Tensor, lengths: Tensor, most: Tensor, beam: int) -> list[list[int]]:
        """Run the beam. A hypothesis that has ended stays in it, and repeats END at no cost."""
        state, rows = self.start(source, lengths), torch.arange(len(source), device=source.device)
        outputs = source.new_full((len(source), 1, 1), END)
        scores = torch.zeros_like(outputs[..., 0], dtype=torch.float32)
        has_ended, found = scores != 0, dict[int, list[int]]()
        while len(rows):
            logits, state = self.step(outputs[..., -1].flatten(), state)
            logs = logits.float().log_softmax(-1).nan_to_num().view(*scores.shape, -1)
            must_end = has_ended | (outputs.shape[2] > most[rows, None])
            is_symbol = torch.arange(logs.shape[2], device=logs.device) != END
            logs = logs.masked_fill(has_ended[..., None], 0)
            logs = logs.masked_fill(must_end[..., None] & is_symbol, -torch.inf)
            totals = (scores[..., None] + logs).flatten(1)
            scores, picks = totals.topk(min(beam, totals.shape[1]))
            parents, symbols = picks // logs.shape[2], picks % logs.shape[2]
            parents += logs.shape[1] * torch.arange(len(rows), device=rows.device)[:, None]
            outputs = torch.cat([outputs.flatten(0, 1)[parents], symbols[..., None]], 2)
            # Scores only fall, so once the best has ended, no other can pass it.
            is_done = symbols[:, 0] == END
            found |= dict(
                zip(rows[is_done].tolist(), outputs[is_done, 0, 1:].tolist(), strict=True)
            )
            rows, scores, outputs, parents = (x[~is_done] for x in (rows, scores, outputs, parents))
            state = tuple(part[parents.flatten()] for part in state)
            has_ended = outputs[..., -1] == END
        return [found[row][: found[row].index(END)] for row in range(len(source))]


class AttentionDecoder(Decoder):
    """A BiLSTM reads the source. One LSTM follows the output so far, and attends to the source; a
    second reads what it found. So training needs no loop over the output.
    """

    def __init__(self, words: int, classes: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(words, width)
        self.target_embedding = nn.Embedding(classes, width)
        self.encoder = BiLSTM(width, width, layers)
        self.keys, self.values, self.summary = (nn.Linear(2 * width, width) for _ in range(3))
        self.asker, self.writer = LSTM(2 * width, width, 1), LSTM(2 * width, width, layers)
        self.output, self.dropout = nn.Linear(2 * width, classes), nn.Dropout(dropout)

    def forward(self, source: Tensor, lengths: Tensor, previous: Tensor) -> Tensor:
        summary, *memory = self._encode(source, lengths)
        queries = self.asker(self._inputs(previous, summary))
        context = _attend(queries, *memory)
        hidden = self.writer(self.dropout(torch.cat([queries, context], -1)))
        return self.output(self.dropout(torch.cat([hidden, context], -1)))

    def start(self, source: Tensor, lengths: Tensor) -> State:
        summary, *memory = self._encode(source, lengths)
        layers = 1 + self.writer.lstm.num_layers
        return summary, *memory, summary.new_zeros(len(source), layers, 2, summary.shape[1])

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        summary, *memory, recurrent = state
        before = [layer.unbind(1) for layer in recurrent.unbind(1)]
        inputs = self._inputs(previous[:, None], summary)[:, 0]
        query, asked = step_through(self.asker.cells(), inputs, before[:1])
        context = _attend(query[:, None], *memory)[:, 0]
        hidden, written = step_through(
            self.writer.cells(), torch.cat([query, context], -1), before[1:]
        )
        after = torch.stack([torch.stack(layer, 1) for layer in (*asked, *written)], 1)
        return self.output(torch.cat([hidden, context], -1)), (summary, *memory, after)

    def _encode(self, source: Tensor, lengths: Tensor) -> State:
        encoded = self.dropout(self.encoder(self.dropout(self.source_embedding(source)), lengths))
        is_real = torch.arange(source.shape[1], device=source.device) < lengths[:, None]
        summary = self.summary(BiLSTM.summary(encoded, lengths)).tanh()
        return summary, self.keys(encoded), self.values(encoded), is_real

    def _inputs(self, previous: Tensor, summary: Tensor) -> Tensor:
        embedded = self.dropout(self.target_embedding(previous))
        return torch.cat([embedded, summary[:, None].expand_as(embedded)], -1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, is_real: Tensor) -> Tensor:
    scores = (queries @ keys.mT).masked_fill(~is_real[:, None], -torch.inf)
    return scores.softmax(-1) @ values
