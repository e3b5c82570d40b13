"""Pairs of an input and an output sequence, encoded for the three systems."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import IO, Any

import numpy as np

from pdabench.beyond_rnn.arrays import check_numbers, read_arrays
from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.beyond_rnn.transduce import files, pairs
from pdabench.beyond_rnn.transduce.pairs import Pair
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.data.splits import NAMES
from pdabench.errors import InputError, Notes, warn
from pdabench.util.text import corpus_lines

_FEW_UNKNOWN = 0.2


class TransduceDataModule(ItemDataModule):
    item_type = Pair

    @property
    def _of_frames(self) -> bool:
        return self.config.data.path is None and self.config.transduce.source == "frames"

    @cached_property
    def _pairs(self) -> dict[str, list[Pair]]:
        config = self.config
        if self._of_frames:
            return {name: pairs.noisy_frames(config, name) for name in NAMES}
        if config.data.path is not None:
            read = partial(files.read_pairs, config=config.transduce)
            given = splitting.given_splits(config, self.files_of(config), read)
            for name, part in given.items():
                _refuse_without_outputs(part, name)
            return splitting.completed(given, config.data_seed)
        fitting = splitting.within_lengths(pairs.scan_pairs(), config.data)
        return splitting.completed({"train": fitting}, config.data_seed)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """Input 0 stands for unknown tokens, and output 0 for the blank."""
        if self._of_frames:
            symbols = map(str, range(self.config.transduce.symbols))
            return {"inputs": [], "outputs": ["", *symbols], "growth": 1}
        train, every = self._pairs["train"], [p for part in self._pairs.values() for p in part]
        return {
            "inputs": ["", *sorted({token for pair in train for token in pair.source})],
            "outputs": ["", *sorted({token for pair in every for token in pair.target})],
            "growth": max((len(p.target) // len(p.source) + 1 for p in train), default=1),
        }

    @cached_property
    def _codes(self) -> list[dict[str, int]]:
        sides = (self.spec[side] for side in ("inputs", "outputs"))
        return [{token: code for code, token in enumerate(tokens)} for tokens in sides]

    def _encoded(self, given: Iterable[Pair]) -> list[Pair]:
        (inputs, outputs), encoded = self._codes, []
        for pair in given:
            if new := set(pair.target) - outputs.keys():
                raise InputError(f"data.path: the run has no output symbol {min(new)!r}")
            source = np.array([inputs.get(t, 0) for t in pair.source]) if inputs else pair.source
            target = np.array([outputs[token] for token in pair.target], np.int64)
            encoded.append(Pair(source, target, pair.key, pair.place))
        return encoded

    def input_of(self, item: Pair) -> bytes:
        return item.written

    def make_splits(self) -> dict[str, list[Pair]]:
        return {name: self._encoded(part) for name, part in self._pairs.items()}

    def make_other_test(self, other: Config) -> list[Pair]:
        if self._of_frames and other.data.path is not None:
            raise InputError("data.path: this run reads frames, not the tokens of a file")
        if self._of_frames:
            return self._encoded(pairs.noisy_frames(other, "test"))
        if other.data.path is None:
            given = splitting.within_lengths(pairs.scan_pairs(), other.data)
        else:
            read = files.read_pairs(self.tested_files(other), other.transduce)
            given = splitting.within_lengths(read, other.data)
            _refuse_without_outputs(given, "test")
        return self.without_own_training(self._encoded(given), other)

    def prepare(self) -> None:
        super().prepare()
        for note in self._ctc_note("train").values():
            warn(note)

    def cautions(self) -> Notes:
        notes = super().cautions()
        if self._of_frames:
            return notes
        tokens = np.concatenate([pair.source for pair in self.splits["test"]])
        if (unknown := np.count_nonzero(tokens == 0)) > _FEW_UNKNOWN * len(tokens):
            units = self.config.transduce.input_units
            note = f"{unknown:,} of the {len(tokens):,} input {units} of the test are unknown."
            if units == "words":
                note += " To read inputs letter by letter, set transduce.input_units to characters."
            notes["unknown_inputs"] = note
        return notes

    def _ctc_note(self, split: str) -> Notes:
        items = self.splits[split] if "ctc" in self.config.phases else []
        unfit = sum(not pair.fits_ctc for pair in items)
        note = (
            f"CTC cannot fit an output longer than its input: {unfit:,} of {len(items):,} {split} "
            "pairs. Its loss leaves them out, and its error rate does not."
        )
        return {"ctc_unfit": note} if unfit else {}

    def notes(self) -> Notes:
        return super().notes() | self._ctc_note("test")

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        if self.config.phases == ["prediction"]:
            raise InputError("this run has only the prediction network, which reads no input")
        given = self._given_inputs(stream, name)
        shown = (f"{len(p.source)} frames" if self._of_frames else list(p.source) for p in given)
        return self.in_batches(self._encoded(given), [{"input": one} for one in shown])

    def _given_inputs(self, stream: IO[bytes], name: str) -> list[Pair]:
        if not self._of_frames:
            lines = list(corpus_lines(stream, name, MAX_TEXT_BYTES))
            rows = files.rows_of(lines, self.config.transduce.columns)
            given = [
                Pair(files.input_of_cell(c[0], self.config.transduce, at), ()) for at, c in rows
            ]
            if new := {token for pair in given for token in pair.source} - self._codes[0].keys():
                warn(f"{name}: the run has never seen {', '.join(map(repr, sorted(new)[:5]))}")
            return given
        given = []
        for frames in read_arrays(stream, name).values():
            check_numbers(frames, name)
            fits = frames.ndim in (2, 3) and frames.shape[-1] == pairs.FRAME_SIZE
            if not fits or frames.shape[-2] > 5 * MAX_LENGTH:
                raise InputError(
                    f"{name}: expected frames of shape (time, {pairs.FRAME_SIZE}) with at most "
                    f"{5 * MAX_LENGTH:,} steps, not {frames.shape}"
                )
            given += [Pair(one, ()) for one in frames.reshape(-1, *frames.shape[-2:]).astype(float)]
        return given


def _refuse_without_outputs(given: list[Pair], split: str) -> None:
    if given and not any(pair.target for pair in given):
        raise InputError(
            f"data.path: every output of the {split} pairs is empty. "
            "A line is an input, a tab and an output."
        )
