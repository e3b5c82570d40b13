"""Strings of a language, labelled with the next symbol, the state and the stack."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import IO, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pdabench.config.identity import digest
from pdabench.config.resolve import resolve
from pdabench.config.schema import Config
from pdabench.config.sections import DataConfig
from pdabench.data.base_datamodule import TaskDataModule
from pdabench.data.batching import Request
from pdabench.data.builder import SplitBuilder
from pdabench.data.cache import file_contents, load_splits
from pdabench.data.dataset import LabelledStrings
from pdabench.data.examples import Examples, StringBatches
from pdabench.data.labelled import labelled_language
from pdabench.data.language import language_of
from pdabench.data.leaks import unseen_rows
from pdabench.data.readers import typed_lines
from pdabench.data.sampling import Draws, population_of
from pdabench.data.sharing import Made, made_of
from pdabench.data.spec import LanguageSpec
from pdabench.data.splits import LONG_VAL, NAMES, Split, Splits, describe
from pdabench.data.vocabulary import Tokenizer, refuse_reserved_symbol
from pdabench.errors import InputError, Notes, suggest, warn
from pdabench.formal.language import Language
from pdabench.formal.strings import Array, Strings

DRAWS = "draws"
"""A fourth split, of strings that no hash has filtered, for `excess_cross_entropy`."""
_LABELLED_SLOTS = 16
"""Of a stack with no bound, where no config says how many a model predicts."""
_WITHOUT_NEGATIVES = (
    *("own_splits", "splits", "longest", "record", "_examples", "_validation", "_hashes"),
)
"""The cached properties that are made again once a phase asks for rejected strings."""


class Tokens(NamedTuple):
    """A batch with no labels."""

    tokens: Tensor
    lengths: Tensor


class PDADataModule(TaskDataModule):
    """A LightningDataModule with the training, validation and test strings of a language.

    Args:
        language: Such as `dyck`, the default. It may be left out where `file` or `group` is given.
        k: The number of bracket types, or of the symbols of w.
        m: The bound on the stack's depth, or "unbounded".
        batch_size: The strings in a step, over all devices together.
        seed: Seeds the splits and the order of the batches.
        slots: How many slots from the top are labelled if the stack has no bound; 16 by default.
        **keys: Any other `data.*` key, such as `max_length` or `train_size`.
    """

    shared_properties = ("own_splits", "spec", "language", "made")

    def __init__(
        self,
        language: str | None = None,
        *,
        k: int | None = None,
        m: int | str | None = None,
        batch_size: int = 256,
        seed: int | None = 0,
        slots: int | None = None,
        **keys: Any,
    ) -> None:
        keys |= {"k": k, "m": m, "batch_size": batch_size}
        keys |= {"language": language} if language else {}
        given = {f"data.{name}": _plain(value) for name, value in keys.items()}
        # Negative examples take time, and are made once a phase asks for them.
        given |= {"seed": seed or 0, "model.phases": ["oracle"]} | (
            {"model.slots": slots} if slots else {}
        )
        self._start(resolve(given), slots or _LABELLED_SLOTS)
        self.language  # noqa: B018 - a bad file is refused now

    @classmethod
    def from_config(cls, config: Config) -> Self:
        data = cls.__new__(cls)
        data._start(config, config.model.slots)
        return data

    def _start(self, config: Config, slots: int) -> None:
        super().__init__(config)
        self._slots, self._shows_training_masks = slots, False
        self._has_negatives = "recognize" in config.definition.tested_objectives(config.phases)

    @cached_property
    def language(self) -> Language:
        if self.config.data.language == "labelled" and "spec" in vars(self):
            return labelled_language(self.spec["symbols"])
        return self.made.once("language", lambda: language_of(self.config.data, self._slots))

    @cached_property
    def made(self) -> Made:
        """What has been made of this language's strings, also by earlier runs of a worker."""
        data = self.config.data
        settings = [data.model_dump(exclude={"batch_size", "batching"}), self.config.data_seed]
        return made_of(lambda: digest([settings, self._slots, file_contents(data)]))

    @cached_property
    def language_spec(self) -> LanguageSpec:
        return LanguageSpec.of(self.language, self.config.data)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What a model must know of the language, as plain values. `OracleModule` takes it."""
        return self.language_spec.model_dump()

    def dataset(self, split: str, rejected: bool = False) -> LabelledStrings:
        """Return `train`, `val` or `test` as a torch Dataset, whose `collate` is its `collate_fn`.

        An item has `symbols`, `accepted` and `tokens`, and if it is accepted the labels `symbol`,
        `allowed`, `state` and `stack`. With `rejected`, the rejected strings follow the accepted
        ones.
        """
        if split not in NAMES:
            raise InputError(f"split: {split!r} is not valid. {suggest(split, NAMES)}")
        if split == "train" and not self._shows_training_masks:
            self._shows_training_masks = True
            self._examples.pop(split, None)
        objectives = self.config.definition.objectives("joint" if rejected else "oracle")
        return LabelledStrings(self.batches(Request(split, objectives)))

    def batches(self, request: Request) -> StringBatches:
        recognizes = "recognize" in request.objectives
        if recognizes and not self._has_negatives:
            self._has_negatives = True
            for name in _WITHOUT_NEGATIVES:
                vars(self).pop(name, None)
        examples = self.examples(request.split)
        count = examples.total if recognizes else examples.accepted
        draws = self.draws if request.split == DRAWS else None
        known = (
            self._validation if request.split == "val" and "symbol" in request.objectives else draws
        )
        return StringBatches(
            request=request,
            spec=self.spec,
            examples=examples,
            sizes=examples.sizes[:count],
            tokens=examples.lengths[:count] + 1,
            scored=int(examples.scored.sum()),
            longest=draws.strings.width if draws else self.longest,
            surprisal=known.surprisal if known else None,
            surprisal_by_length=draws.surprisal_by_length if draws else None,
            given_length=self._score_after is not None,
            batch_size=self.config.data.batch_size,
            by_length=self.config.data.batching == "by_length",
            hashes=self.input_hashes(request.split)[:count],
            training_hashes=self.input_hashes("train"),
        )

    def test_passes(self, objectives: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Give recognition a pass of its own, since it alone needs the rejected strings."""
        others = tuple(head for head in objectives if head != "recognize")
        passes = [("test", others)] if others else []
        if "recognize" in objectives:
            passes.append(("test", ("recognize",)))
        if "symbol" in objectives and self.draws:
            passes.append((DRAWS, ("symbol",)))
        return passes

    def longer_validation(self) -> list[str]:
        return [LONG_VAL] if LONG_VAL in self.splits.parts else []

    @property
    def _score_after(self) -> int | None:
        return (self.other_test or self.config).data.score_after

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[Tokens]:
        """Yield one string at a time, so that a terminal gets each answer at once."""
        if self.config.data.score_padding or self.config.data.lookahead:
            raise InputError("predict needs a run without data.score_padding and data.lookahead")
        for line in typed_lines(stream, name, self.language.symbol_codes):
            yield self.tokens_of(line.words, f"{name}:{line.number}", not line.is_whole)

    def tokens_of(self, words: list[str], place: str, complete: bool = True) -> Tokens:
        strings = Strings.from_lists([self._tokenizer.encode(words, place, complete)])
        tokens = torch.from_numpy(self.language_spec.vocabulary.encode(strings))
        return Tokens(tokens, torch.tensor([tokens.shape[1]]))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.language)

    def input_hashes(self, split: str) -> Array:
        if split not in self._hashes:
            part = self.splits[split] if split != DRAWS else Split(Strings.blank(0, 0))
            self._hashes[split] = part.hashes(self.language.alphabet)
        return self._hashes[split]

    @cached_property
    def _hashes(self) -> dict[str, Array]:
        return {}

    def to_arrays(self) -> dict[str, Array]:
        scores_symbols = "symbol" in self.config.definition.tested_objectives(self.config.phases)
        draws = self._own_draws if scores_symbols else None
        return self.own_splits.to_arrays() | (draws.to_arrays() if draws else {})

    def variant(self, config: Config) -> Self:
        variant = super().variant(config)
        # They are drawn only if a test asks for them, and then once for all variants.
        variant._lazily_drawn = self._lazily_drawn
        return variant

    def use(self, splits: Splits, with_draws: bool) -> None:
        """Serve exactly these splits, in place of those that the config gives."""
        refuse_reserved_symbol(self.language)
        self.splits, self._has_negatives = splits, True
        if not with_draws:
            self.draws = None

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.own_splits, self.made = Splits.from_arrays(arrays), self._made_of_kept_strings()
        self._lazily_drawn.append(Draws.from_arrays(arrays))

    def _made_of_kept_strings(self) -> Made:
        """A stored run opens even if the files that it was trained on are gone."""
        return self.made if self.config.data.path is None else Made()

    @property
    def contents_digest(self) -> str:
        """The labels of the validation split stand for those of the others."""
        language, digest = self.language, hashlib.sha256()
        for part in self.own_splits.parts.values():
            digest.update(part.hashes(language.alphabet).tobytes())
        if language.labels:
            trace = language.run(self.own_splits["val"].accepted)
            digest.update(np.column_stack([trace.states, trace.stacks]).astype("<i4").tobytes())
        return digest.hexdigest()[:16]

    def check_source(self) -> None:
        if self.config.data.path is None and self.language.corpus is None:
            population_of(self.language, self.config.data)

    def prepare(self) -> None:
        for split in NAMES:
            self.examples(split)
        super().prepare()

    @cached_property
    def own_splits(self) -> Splits:
        """The splits before another test takes the place of theirs, and before any limit."""
        given = (self.language, self.config.data, self.config.data_seed, self._has_negatives)
        return self.made.once(("splits", self._has_negatives), lambda: load_splits(*given))

    @cached_property
    def splits(self) -> Splits:
        config, negatives, alphabet = self.config, self._has_negatives, self.language.alphabet
        parts, notes = dict(self.own_splits.parts), self.own_splits.notes
        if negatives and not all(len(parts[name].rejected) for name in NAMES):
            raise InputError(
                f"model.phases: recognition needs rejected strings, and none were found for "
                f"{self.language.name}. Leave out recognize and joint."
            )
        if self.other_test is not None:
            builder = SplitBuilder(self.language, self.other_test.data, config.data_seed, negatives)
            is_own_path = self.other_test.data.path == config.data.path
            build = partial(builder.build_other_test, self.own_splits.seen(alphabet), is_own_path)
            seen = (parts[name].fingerprint(alphabet) for name in ("train", "val"))
            key = (self.other_test.data.model_dump_json(), negatives, *seen)
            other = build() if self.other_test.data.path else self.made.once(key, build)
            parts |= other.parts
            notes = notes | other.notes if is_own_path else other.notes
            for message in other.warnings:
                warn(message)
        # Overlapping splits are meant to test on what was trained on.
        if len(self.seen_elsewhere) and config.data.splits == "disjoint":
            test, train = (parts[name].hashes(alphabet) for name in ("test", "train"))
            unseen, self._left_out = unseen_rows(test, train, self.seen_elsewhere)
            if not unseen.all():
                parts["test"] = parts["test"].rows(*np.split(unseen, [len(parts["test"].accepted)]))
        limits = {
            "val": config.trainer.limit_val_batches,
            "test": config.trainer.limit_test_batches,
        }
        for name, limit in limits.items():
            # Batches are sorted by length, so a limit on them would keep the short strings alone.
            if isinstance(limit, int):
                limit = limit * config.data.batch_size / len(parts[name].accepted)
            parts[name] = parts[name] if limit is None else parts[name].first(limit)
        return Splits(parts, notes=notes)

    @cached_property
    def longest(self) -> int:
        parts = self.splits.parts.values()
        return max(int(s.lengths.max(initial=0)) for p in parts for s in (p.accepted, p.rejected))

    @cached_property
    def record(self) -> dict[str, Any]:
        if not self.language.slots:
            return describe(self.splits, self.language)
        depths = {name: self.examples(name).deepest for name in self.splits.parts}
        return describe(self.splits, self.language, depths)

    @cached_property
    def draws(self) -> Draws | None:
        """None where the strings' probabilities are unknown, or the model's are not over them."""
        return self._draws_for(self.other_test.data, True) if self.other_test else self._own_draws

    @cached_property
    def _lazily_drawn(self) -> list[Draws | None]:
        return []

    @property
    def _own_draws(self) -> Draws | None:
        if not self._lazily_drawn:
            self._lazily_drawn.append(self._draws_for(self.config.data, False))
        return self._lazily_drawn[0]

    def _draws_for(self, data: DataConfig, is_other: bool) -> Draws | None:
        if data.score_padding or data.splits == "overlapping":
            return None
        builder = SplitBuilder(self.language, data, self.config.data_seed, False)
        key = (DRAWS, data.model_dump_json(), is_other)
        return self.made.once(key, lambda: builder.unfiltered(is_other))

    @cached_property
    def _validation(self) -> Draws | None:
        """Its strings with their probabilities, where a grammar gives them."""
        if self.language.distribution is None or self.config.data.score_padding:
            return None
        builder = SplitBuilder(self.language, self.config.data, self.config.data_seed, False)
        return builder.with_probabilities(self.splits["val"].accepted)

    @cached_property
    def _examples(self) -> dict[str, Examples]:
        return {}

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            drawn = self.draws if split == DRAWS else None
            part = Split(drawn.strings) if drawn else self.splits[split]
            # Only metrics read masks, and a grammar's take a parse of each string.
            needs_masks = split in ("val", LONG_VAL, "test") or (
                split == "train" and self._shows_training_masks
            )
            spec = self.language_spec
            after = self._score_after if split == "test" else None
            if after is not None and part.accepted.lengths.max() <= after:
                raise InputError(f"data.score_after: no test string has more than {after} symbols")
            options = (
                self.longest * spec.score_padding,
                needs_masks,
                -1 if after is None else after,
            )
            key = (split, part.fingerprint(self.language.alphabet), *options)
            make = partial(Examples, self.language, spec, part, *options)
            self._examples[split] = self.made.once(key, make)
        return self._examples[split]

    def cautions(self) -> Notes:
        return super().cautions() | self.splits.notes

    def notes(self) -> Notes:
        notes = super().notes()
        if self.config.data.lookahead:
            notes["lookahead"] = "The state and stack labels look one symbol ahead."
        if self.config.data.score_padding:
            notes["scored_padding"] = "Padding is trained on and scored."
        return notes


class SCANDataModule(PDADataModule):
    """A `PDADataModule` of SCAN's commands: all 20,910 cut 80/10/10, or the files in `path`."""

    def __init__(self, language: str = "scan", **keys: Any) -> None:
        if language != "scan":
            raise InputError(f"language: for {language}, use PDADataModule")
        super().__init__("scan", **keys)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
