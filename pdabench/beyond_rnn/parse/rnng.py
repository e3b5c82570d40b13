"""The discriminative and the generative RNNG. All rows of a batch take their actions in step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pdabench.beyond_rnn.parse.stack_lstm import Stacks
from pdabench.beyond_rnn.parse.trees import FIRST_NT, REDUCE, SHIFT
from pdabench.beyond_rnn.parse.words import ClassSoftmax, summed_by_row
from pdabench.config.schema import Config
from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.recurrent import reverse, step_through

NO_ACTION = -1


class RNNG(nn.Module):
    """If generative, it reads the words so far and predicts the next; or else it reads ahead."""

    def __init__(
        self, config: Config, classes: Sequence[int], labels: int, width: int, generative: bool
    ) -> None:
        super().__init__()
        layers, actions = config.model.layers, FIRST_NT + labels
        self.max_open, self.dropout = config.parse.max_open, nn.Dropout(config.parse.dropout)
        self.words = nn.Embedding(len(classes), width)
        self.actions, self.labels = (nn.Embedding(n, width) for n in (actions + 1, actions))
        self.stack, self.buffer, self.history = (LSTM(width, width, layers) for _ in range(3))
        self.rightward, self.leftward = LSTM(width, width, 1), LSTM(width, width, 1)
        self.composed, self.state = nn.Linear(2 * width, width), nn.Linear(3 * width, width)
        self.choice = nn.Linear(width, actions)
        self.softmax = ClassSoftmax(width, classes) if generative else None

    def forward(self, words: Tensor, lengths: Tensor, actions: Tensor) -> Tensor:
        """Return -log p(tree | words), or -log p(tree, words).

        `actions` is padded with NO_ACTION.
        """
        parser, seen = _Parser(self, words, lengths), []
        for action in actions.unbind(1):
            seen.append((parser.stacks.summary(), parser.read, parser.allowed()))
            parser.take(action)
        stacks, read, allowed = (torch.stack(part, 1) for part in zip(*seen, strict=True))
        history = self.history(self.actions(pad(actions[:, :-1], (1, 0), value=NO_ACTION) + 1))
        state = self._state(stacks, parser.buffer[parser.rows[:, None], read], history)
        logs = self._logits(state, allowed).log_softmax(-1)
        chosen = logs.gather(2, actions.clamp(min=0)[..., None])[..., 0]
        losses = -torch.where(actions == NO_ACTION, 0, chosen).sum(1)
        if self.softmax is None:
            return losses
        generated, real = (
            actions == SHIFT,
            torch.arange(words.shape[1]).to(words) < lengths[:, None],
        )
        return losses + summed_by_row(self.softmax(state[generated], words[real]), real)

    def parse(
        self, words: Tensor, lengths: Tensor, flattening: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the actions, greedy or drawn with an exponent on their probabilities, and their
        log q.
        """
        parser, cells = _Parser(self, words, lengths), self.history.cells()
        action, states, taken = torch.full_like(lengths, NO_ACTION), None, []
        total = torch.zeros_like(lengths, dtype=torch.float64)
        while not (done := parser.done).all():
            history, states = step_through(cells, self.actions(action + 1), states)
            state = self._state(
                parser.stacks.summary(), parser.buffer[parser.rows, parser.read], history
            )
            logs = (self._logits(state, parser.allowed()).double() * (flattening or 1)).log_softmax(
                -1
            )
            action = logs.argmax(-1) if flattening is None else logs.exp().multinomial(1)[:, 0]
            total += torch.where(done, 0, logs[parser.rows, action])
            taken.append(action := torch.where(done, NO_ACTION, action))
            parser.take(action)
        return torch.stack(taken, 1), total

    def compose(self, labels: Tensor, children: Tensor, counts: Tensor) -> Tensor:
        """Compose a constituent. Each direction reads the label first, and then the children."""
        label, rows = self.labels(labels)[:, None], torch.arange(len(labels), device=labels.device)
        ends = [
            lstm(torch.cat([label, ordered], 1))[rows, counts]
            for lstm, ordered in (
                (self.rightward, children),
                (self.leftward, reverse(children, counts)),
            )
        ]
        return self.composed(torch.cat(ends, 1)).tanh()

    def _state(self, *parts: Tensor) -> Tensor:
        return self.dropout(self.state(torch.cat(parts, -1)).tanh())

    def _logits(self, state: Tensor, allowed: Tensor) -> Tensor:
        kinds = torch.arange(self.choice.out_features, device=state.device).clamp(max=FIRST_NT)
        return self.choice(state).masked_fill(~allowed[..., kinds], -torch.inf)


class _Parser:
    """Where each row stands."""

    def __init__(self, model: RNNG, words: Tensor, lengths: Tensor) -> None:
        self._model, self._lengths = model, lengths
        self._words = model.dropout(model.words(words))
        if model.softmax is None:
            unread = reverse(model.buffer(reverse(self._words, lengths)), lengths)
            real = torch.arange(words.shape[1], device=words.device) < lengths[:, None]
            self.buffer = pad(unread * real[..., None], (0, 0, 0, 1))
        else:
            self.buffer = pad(model.buffer(self._words), (0, 0, 1, 0))
        self.rows, self.stacks = (
            torch.arange(len(words)).to(words),
            Stacks(model.stack, len(words), self._words),
        )
        self.read = self._open = torch.zeros_like(lengths)
        self._just_opened = self.done = torch.zeros_like(lengths, dtype=torch.bool)
        # For each open constituent, from 1: its place on the stack, and its label.
        self._opened = lengths.new_zeros(len(words), model.max_open + 1, 2)

    def allowed(self) -> Tensor:
        """Return (rows, 3) for SHIFT, REDUCE and NT.

        A finished row may do anything, and is ignored.
        """
        shift, may_open = self._open > 0, self._open < self._model.max_open
        reduce = shift & ~self._just_opened
        # The generative model must not know how many words are left.
        if self._model.softmax is None:
            more = self.read < self._lengths
            shift, reduce, may_open = (
                shift & more,
                reduce & (~more | (self._open > 1)),
                may_open & more,
            )
        return torch.stack([shift, reduce, may_open], 1) | self.done[:, None]

    def take(self, action: Tensor) -> None:
        model, stacks = self._model, self.stacks
        shifts, reduces, opens = action == SHIFT, action == REDUCE, action >= FIRST_NT
        word = self._words[self.rows, self.read.clamp(max=self._words.shape[1] - 1)]
        pushed = torch.where(shifts[:, None], word, model.labels(action.clamp(min=0)))
        if len(rows := self.rows[reduces]):
            place, label = self._opened[rows, self._open[rows]].unbind(1)
            counts = stacks.sizes[rows] - place
            places = place[:, None] + 1 + torch.arange(int(counts.max()), device=action.device)
            children = stacks.elements(rows, places.minimum(stacks.sizes[rows, None]))
            pushed = pushed.index_put((rows,), model.compose(label, children, counts).to(pushed))
            stacks.pop_to(rows, place - 1)
        rows = self.rows[action != NO_ACTION]
        stacks.push(rows, pushed[rows])
        self._open = self._open + opens.long() - reduces.long()
        self._opened[self.rows[opens], self._open[opens]] = torch.stack([stacks.sizes, action], 1)[
            opens
        ]
        self.read, self._just_opened = self.read + shifts, opens
        self.done = self.done | (reduces & (self._open == 0))
