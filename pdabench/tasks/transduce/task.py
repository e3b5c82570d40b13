"""The slides' three systems on one set of pairs: their data, losses and scores."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn

from pdabench.config.schema import MAX_LENGTH, Config
from pdabench.data.split_names import NAMES
from pdabench.errors import InputError, warn
from pdabench.tasks.items import splitting
from pdabench.tasks.items.arrays import check_numbers, read_arrays
from pdabench.tasks.items.batches import ItemBatch
from pdabench.tasks.items.ratios import IN_BITS, ITEMS, LOSS, Ratio, Sums
from pdabench.tasks.items.task import ItemTask
from pdabench.tasks.transduce import networks, pairs, search
from pdabench.tasks.transduce.pairs import Pair
from pdabench.text import read_lines

_HYPOTHESES_AT_ONCE = 1_024
_FEW_UNKNOWN = 0.2


class TransduceTask(ItemTask):
    # Data

    @property
    def _of_frames(self) -> bool:
        return self.config.data.path is None and self.config.transduce.source == "frames"

    @cached_property
    def _pairs(self) -> dict[str, list[Pair]]:
        config = self.config
        if self._of_frames:
            return {name: pairs.noisy_frames(config, name) for name in NAMES}
        if config.data.path is not None:
            read = partial(pairs.read_pairs, config=config.transduce)
            given = splitting.given_splits(config, self.files_of(config), read)
            for name, part in given.items():
                _refuse_without_outputs(part, name)
            return splitting.completed(given, config.seed)
        fitting = splitting.within_lengths(pairs.scan_pairs(), config.data)
        return splitting.completed({"train": fitting}, config.seed)

    @cached_property
    def vocabulary(self) -> dict[str, Any]:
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
        sides = (self.vocabulary[side] for side in ("inputs", "outputs"))
        return [{token: code for code, token in enumerate(tokens)} for tokens in sides]

    def _encoded(self, given: Iterable[Pair]) -> list[Pair]:
        (inputs, outputs), encoded = self._codes, []
        for pair in given:
            if new := set(pair.target) - outputs.keys():
                raise InputError(f"data.path: the run has no output symbol {min(new)!r}")
            source = np.array([inputs.get(t, 0) for t in pair.source]) if inputs else pair.source
            target = np.array([outputs[token] for token in pair.target], np.int64)
            encoded.append(Pair(source, target, pair.key))
        return encoded

    def read_files(self) -> None:
        self.files_of(self.config)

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
            read = pairs.read_pairs(self.tested_files(other), other.transduce)
            given = splitting.within_lengths(read, other.data)
            _refuse_without_outputs(given, "test")
        return self.without_own_training(self._encoded(given), other)

    def prepare(self) -> None:
        super().prepare()
        for note in self._ctc_note("train"):
            warn(note)

    def cautions(self) -> list[str]:
        notes = super().cautions()
        if self._of_frames:
            return notes
        tokens = np.concatenate([pair.source for pair in self.splits["test"]])
        if (unknown := np.count_nonzero(tokens == 0)) > _FEW_UNKNOWN * len(tokens):
            units = self.config.transduce.input_units
            note = f"{unknown:,} of the {len(tokens):,} input {units} of the test are unknown."
            if units == "words":
                note += " To read inputs letter by letter, set transduce.input_units to characters."
            notes.append(note)
        return notes

    def _ctc_note(self, split: str) -> list[str]:
        items = self.splits[split] if "ctc" in self.config.phases else []
        unfit = sum(not pair.fits_ctc for pair in items)
        note = (
            f"CTC cannot fit an output longer than its input: {unfit:,} of {len(items):,} {split} "
            "pairs. Its loss leaves them out, and its error rate does not."
        )
        return [note] * bool(unfit)

    def notes(self) -> list[str]:
        return super().notes() + self._ctc_note("test")

    # The model

    @property
    def _features(self) -> int:
        return pairs.FRAME_SIZE if self._of_frames else networks.EMBEDDING

    def backbone_sizes(self) -> list[tuple[int, int]]:
        return [(self._features, self.width)]

    def build_system(self, system: str, width: int) -> nn.Module:
        tokens, classes = len(self.vocabulary["inputs"]), len(self.vocabulary["outputs"])
        if system == "prediction":
            return networks.Prediction(classes, width, classes)
        kind = networks.Transducer if system == "transducer" else networks.Transcription
        return kind(self.config, tokens, self._features, width, classes)

    def losses(self, model: Any, batch: ItemBatch, system: str) -> Tensor:
        wanted = batch.padded("target"), batch.lengths("target")
        if system == "prediction":
            return model[system].losses(*wanted)
        score = model[system].losses if system == "transducer" else networks.ctc_losses
        return score(*_transcribe(model, batch, system), *wanted)

    # Scores

    def ratios(self, system: str) -> dict[str, Ratio]:
        own = {
            "error_rate": Ratio("edits", "symbols"),
            "log_loss": Ratio(LOSS, "fitted_symbols", IN_BITS),
            "exact_match": Ratio("exact", ITEMS),
        }
        own |= {"unfit": Ratio("unfit", ITEMS)} if system == "ctc" else {}
        return {f"{system}_{name}": ratio for name, ratio in own.items()}

    def sums(self, model: Any, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        targets, symbols = [pair.target.tolist() for pair in batch.items], batch.lengths("target")
        edits = batch.tensor(
            list(map(Levenshtein.distance, self._decode(model, batch, system, is_test), targets))
        )
        fits = batch.column("fits_ctc") if system == "ctc" else torch.ones_like(symbols)
        return {
            LOSS: self.losses(model, batch, system),
            "edits": edits,
            "exact": edits == 0,
            "unfit": 1 - fits,
            "symbols": symbols,
            "fitted_symbols": symbols * fits,
        }

    def _decode(self, model: Any, batch: ItemBatch, system: str, wide: bool) -> list[list[int]]:
        if system == "prediction":
            # It has no input, so as in the slides it guesses each symbol from the true ones before.
            guesses = model[system](batch.padded("target"))[..., 1:].argmax(-1) + 1
            return [
                row[: len(p.target)] for row, p in zip(guesses.tolist(), batch.items, strict=True)
            ]
        f, lengths = _transcribe(model, batch, system)
        if system == "ctc":
            return search.best_path(f, lengths)
        most, beam = 2 * self.vocabulary["growth"] * lengths, self.config.transduce.beam
        if beam == 1 or not wide:
            return search.greedy(model[system], f, lengths, most)
        rows = max(1, _HYPOTHESES_AT_ONCE // beam)
        parts = zip(f.split(rows), lengths.split(rows), most.split(rows), strict=True)
        return [best for part in parts for best in search.beam_search(model[system], *part, beam)]

    def predict(
        self, model_for: Callable[[str], Any], stream: IO[bytes], name: str
    ) -> Iterator[dict[str, Any]]:
        if not (systems := [system for system in self.config.phases if system != "prediction"]):
            raise InputError("this run has only the prediction network, which reads no input")
        given = self._read_input(stream, name)
        separator = " " * (self.config.transduce.output_units == "words")
        for batch, first in zip(
            self.in_batches(self._encoded(given)),
            range(0, len(given), self.config.data.batch_size),
            strict=True,
        ):
            found = {
                system: self._decode(model_for(system), batch, system, True) for system in systems
            }
            for row, pair in enumerate(given[first : first + len(batch.items)]):
                shown = f"{len(pair.source)} frames" if self._of_frames else list(pair.source)
                yield {"input": shown} | {
                    system: separator.join(self.vocabulary["outputs"][c] for c in outputs[row])
                    for system, outputs in found.items()
                }

    def _read_input(self, stream: IO[bytes], name: str) -> list[Pair]:
        if not self._of_frames:
            rows = pairs.rows_of(read_lines(stream, name), name)
            given = [Pair(pairs.source_of(c[0], self.config.transduce, at), ()) for at, c in rows]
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


def _transcribe(model: Any, batch: ItemBatch, system: str) -> tuple[Tensor, Tensor]:
    network = model[system].transcription if system == "transducer" else model[system]
    lengths = batch.lengths("source")
    return network(batch.padded("source"), lengths), lengths
