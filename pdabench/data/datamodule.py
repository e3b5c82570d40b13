"""`PDADataModule`: a language's strings, labelled with the next symbol, the state and the stack."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdabench.config.identity import digest
from pdabench.config.keys import settings_of
from pdabench.config.resolve import resolve, validate
from pdabench.config.schema import Config
from pdabench.config.sections import DataConfig
from pdabench.data.answers import TaskPopulation
from pdabench.data.base_datamodule import TRAINING_STREAM, TaskDataModule, unseen_rows
from pdabench.data.batching import Loader, Request
from pdabench.data.builder import SplitBuilder, longest_streamed
from pdabench.data.cache import file_contents, load_splits
from pdabench.data.example_lines import parse_examples
from pdabench.data.examples import Batch, Examples, LabelledStrings, StringBatches
from pdabench.data.language import labelled_language, language_of, language_of_test
from pdabench.data.readers import in_batches, is_a_file, parse_lines, typed_lines
from pdabench.data.sampling import Draws, population_of
from pdabench.data.sharing import DatasetCache, cache_for
from pdabench.data.spec import LanguageSpec
from pdabench.data.splits import LONG_VAL, NAMES, Split, Splits, describe
from pdabench.data.streaming import batches_in_an_epoch, plan_epoch
from pdabench.data.vocabulary import Tokenizer, refuse_reserved_symbol
from pdabench.errors import InputError, Notes, suggest, warn
from pdabench.formal.language import Language
from pdabench.formal.strings import MAX_SYMBOLS, Array, Strings
from pdabench.user_code.importing import name_of

DRAWS = "draws"
"""A fourth split, of strings that no hash has filtered, for `excess_cross_entropy`."""
_BATCHING_KEYS = {"batch_size", "batching"}
_LABELLED_SLOTS = 16
"""The slots that are labelled of a stack with no bound, unless the user asks for others."""
# The limits of a batch in `predict`.
_SYMBOLS_AT_ONCE, _LOGITS_AT_ONCE = 2**12, 2**22


class Tokens(NamedTuple):
    """A batch with no labels."""

    tokens: Tensor
    lengths: Tensor


@dataclass(frozen=True)
class LabelledSplits:
    """The splits that a DataModule serves. Their labels and hashes are computed on first use."""

    splits: Splits
    language: Language
    spec: LanguageSpec
    cache: DatasetCache
    score_after: int | None
    """In the test split, only the positions past this many symbols are scored."""
    left_out: Notes
    """A note on any test strings that were dropped because the model was trained on them."""
    _examples: dict[tuple[str, bool], Examples] = field(default_factory=dict)

    @cached_property
    def hashes(self) -> dict[str, Array]:
        """A uint64 for each string of each split. The draws are never compared, and have none."""
        parts = self.splits.parts | {DRAWS: Split(Strings.blank(0, 0))}
        return {name: part.hashes(self.language.alphabet) for name, part in parts.items()}

    @cached_property
    def longest(self) -> int:
        """The length of the longest string of any split."""
        parts = self.splits.parts.values()
        strings = [s for part in parts for s in (part.accepted, part.rejected)]
        return max(int(np.append(s.lengths, s.reported_lengths).max(initial=0)) for s in strings)

    @cached_property
    def record(self) -> dict[str, Any]:
        if not self.language.slots:
            return describe(self.splits, self.language)
        depths = {
            name: self.examples(name, part).deepest for name, part in self.splits.parts.items()
        }
        return describe(self.splits, self.language, depths)

    def examples(self, name: str, strings: Split, with_masks: bool = False) -> Examples:
        """Return the table of tokens and labels of the split `name`, which holds `strings`."""
        # Only metrics read masks, and a grammar's take a parse of each string.
        with_masks = with_masks or name in ("val", LONG_VAL, "test")
        if (name, with_masks) not in self._examples:
            self._examples[name, with_masks] = self._label(name, strings, with_masks)
        return self._examples[name, with_masks]

    def _label(self, name: str, strings: Split, with_masks: bool) -> Examples:
        score_after = -1
        if name == "test" and self.score_after is not None:
            score_after = self.score_after
            if strings.accepted.lengths.max() <= score_after:
                raise InputError(
                    f"data.score_after: no test string has more than {score_after} symbols"
                )
            if self.language.answers and not strings.accepted.has_target[:, score_after:].any():
                raise InputError(
                    f"data.score_after: no test example has a target past symbol {score_after}"
                )
        options = (self.longest if self.spec.score_padding else 0, with_masks, score_after)
        # A fingerprint covers the inputs alone, and two files may give them different targets.
        targets = strings.accepted.digest() if self.language.answers else ""
        key = (name, strings.fingerprint(self.language.alphabet), targets, *options)
        return self.cache.once(key, partial(Examples, self.language, self.spec, strings, *options))


class PDADataModule(TaskDataModule):
    """A LightningDataModule with the training, validation and test strings of a language.

    Args:
        language: Such as `dyck`, the default, or a task's class. It may be left out where `file`
            or `group` is given.
        k: The number of bracket types, or of the symbols of w.
        m: The bound on the stack's depth, or "unbounded".
        batch_size: The strings in a step, over all devices together.
        seed: Seeds the splits and the order of the batches.
        slots: How many slots from the top are labelled if the stack has no bound; 16 by default.
        **keys: Any other `data.*` key, such as `max_length` or `train_size`.
    """

    source_properties = ("language", "cache")

    def __init__(
        self,
        language: str | type | Config | None = None,
        *,
        k: int | None = None,
        m: int | str | None = None,
        batch_size: int = 256,
        seed: int | None = 0,
        slots: int | None = None,
        **keys: Any,
    ) -> None:
        # `data_module_of` passes a whole config in place of the language.
        if isinstance(language, Config):
            config, self._slots = language, language.model.slots
        else:
            keys |= {"k": k, "m": m, "batch_size": batch_size}
            if language:
                keys["language"] = name_of(language) if isinstance(language, type) else language
            config, self._slots = _config_of(keys, seed, slots), slots or _LABELLED_SLOTS
        super().__init__(config)
        self._has_negatives = "recognize" in config.definition.tested_objectives(config.phases)
        self._is_restored = False
        self._stored_draws: Draws | None = None
        self._stored_spec: dict[str, Any] = {}
        if not isinstance(language, Config):
            self.language  # noqa: B018 - a bad file is refused now

    # The language

    @cached_property
    def language(self) -> Language:
        if self.config.data.language == "labelled" and (spec := self._stored_spec):
            return labelled_language(spec["symbols"], spec.get("answers", ()))
        read = partial(language_of, self.config.data, self._slots, self.config.has_answers)
        return self.cache.once("language", read)

    @cached_property
    def language_spec(self) -> LanguageSpec:
        return LanguageSpec.of(self.language, self.config.data)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What a model must know of the language, as plain values. `OracleModule` takes it."""
        return self.language_spec.model_dump()

    @cached_property
    def cache(self) -> DatasetCache:
        """What has been computed from this language's strings, also by a worker's earlier runs."""
        data = self.config.data
        settings = [data.model_dump(exclude=_BATCHING_KEYS), self.config.data_seed]
        settings.append(self.config.has_answers)
        return cache_for(lambda: digest([settings, self._slots, file_contents(data)]))

    # The splits

    @cached_property
    def source_splits(self) -> Splits:
        """The splits as their source gives them, before another test split or any limit."""
        return self._load_splits(self._has_negatives)

    @cached_property
    def labelled(self) -> LabelledSplits:
        return self._serve(self.source_splits, self._has_negatives)

    @property
    def splits(self) -> Splits:
        """The strings that are served."""
        return self.labelled.splits

    @property
    def record(self) -> dict[str, Any]:
        return self.labelled.record

    @property
    def input_hashes(self) -> dict[str, Array]:
        return self.labelled.hashes

    def examples(self, split: str, with_masks: bool = False) -> Examples:
        """Return a split's tokens and labels. Training has no LM masks unless `with_masks`."""
        draws = self.draws if split == DRAWS else None
        strings = Split(draws.strings) if draws else self.splits[split]
        return self.labelled.examples(split, strings, with_masks)

    def _load_splits(self, negatives: bool) -> Splits:
        config = self.config
        load = partial(load_splits, self.language, config.data, config.data_seed, negatives)
        return self.cache.once(("splits", negatives), load)

    def _label(self, splits: Splits, left_out: Notes) -> LabelledSplits:
        score_after = (self.other_test or self.config).data.score_after
        return LabelledSplits(
            splits, self.language, self.language_spec, self.cache, score_after, left_out
        )

    def _serve(self, source: Splits, negatives: bool) -> LabelledSplits:
        """Apply `other_test`, `seen_elsewhere` and the Trainer's limits to the source's splits."""
        config, alphabet = self.config, self.language.alphabet
        parts, notes = dict(source.parts), source.notes
        if negatives and not all(len(parts[name].rejected) for name in NAMES):
            raise InputError(
                f"model.phases: recognition needs rejected strings, and none were found for "
                f"{self.language.name}. Leave out recognize and joint."
            )
        if self.other_test is not None:
            other = self._other_test_split(self.other_test.data, source, negatives)
            is_same_path = self.other_test.data.path == config.data.path
            parts |= other.parts
            notes = notes | other.notes if is_same_path else other.notes
            for message in other.warnings:
                warn(message)
        left_out: Notes = {}
        # Overlapping splits are meant to test on what was trained on.
        if len(self.seen_elsewhere) and config.data.splits == "disjoint":
            test, train = (parts[name].hashes(alphabet) for name in ("test", "train"))
            unseen, left_out = unseen_rows(test, train, self.seen_elsewhere)
            if not unseen.all():
                parts["test"] = parts["test"].rows(*np.split(unseen, [len(parts["test"].accepted)]))
        parts["val"] = self._limited(parts["val"], config.trainer.limit_val_batches)
        parts["test"] = self._limited(parts["test"], config.trainer.limit_test_batches)
        return self._label(Splits(parts, notes=notes), left_out)

    def _other_test_split(self, other: DataConfig, source: Splits, negatives: bool) -> Splits:
        """Read or sample the test split of other data, given what this data trains on."""
        alphabet, is_same_path = self.language.alphabet, other.path == self.config.data.path
        language = language_of_test(self.language, self.config.data, other)
        builder = SplitBuilder(language, other, self.config.data_seed, negatives)
        streamed = (
            MAX_SYMBOLS if self.follows_a_stream else longest_streamed(self.config.data, source)
        )
        build = partial(builder.build_other_test, source.seen(alphabet), is_same_path, streamed)
        if other.path:
            return build()
        seen = (source[name].fingerprint(alphabet) for name in ("train", "val"))
        return self.cache.once((other.model_dump_json(), negatives, streamed, *seen), build)

    def _limited(self, split: Split, limit: int | float | None) -> Split:
        """Cut a split to a number of batches, or to a share of it.

        The Trainer's own limit would keep the short strings alone, as batches are sorted by length.
        """
        if isinstance(limit, int):
            limit = limit * self.config.data.batch_size / len(split.accepted)
        return split if limit is None else split.first(limit)

    # Strings with known probabilities

    @cached_property
    def draws(self) -> Draws | None:
        """The split `DRAWS`, unless the strings' probabilities are unknown or of no use."""
        if self.other_test:
            return self._draw(self.other_test.data, for_other_test=True)
        return self._source_draws()

    def _source_draws(self) -> Draws | None:
        if self._is_restored:
            return self._stored_draws
        return self._draw(self.config.data, for_other_test=False)

    def _draw(self, data: DataConfig, for_other_test: bool) -> Draws | None:
        if data.score_padding or data.splits == "overlapping":
            return None
        builder = SplitBuilder(self.language, data, self.config.data_seed, False)
        key = (DRAWS, data.model_dump_json(exclude=_BATCHING_KEYS), for_other_test)
        return self.cache.once(key, lambda: builder.unfiltered(for_other_test))

    @cached_property
    def _validation_draws(self) -> Draws | None:
        """The validation strings with their probabilities, where a grammar gives them."""
        if self.language.distribution is None or self.config.data.score_padding:
            return None
        builder = SplitBuilder(self.language, self.config.data, self.config.data_seed, False)
        return builder.with_probabilities(self.splits["val"].accepted)

    # Batches

    def dataset(self, split: str, rejected: bool = False) -> LabelledStrings:
        """Return `train`, `val` or `test` as a torch Dataset, whose `collate` is its `collate_fn`.

        An item has `symbols`, `accepted` and `tokens`, and if it is accepted the labels `symbol`,
        `allowed`, `state` and `stack`, or in a task `answer`. With `rejected`, the rejected strings
        follow the accepted ones. Under `stream`, `train` is a fixed sample.
        """
        if split not in NAMES:
            raise InputError(f"split: {split!r} is not valid. {suggest(split, NAMES)}")
        phase = "answer" if self.language.answers else "joint" if rejected else "oracle"
        objectives = self.config.definition.objectives(phase)
        return LabelledStrings(self.batches(Request(split, objectives), with_masks=True))

    def batches(self, request: Request, with_masks: bool = False) -> StringBatches:
        recognizes = "recognize" in request.objectives
        if recognizes and not self._has_negatives:
            # Rejected strings take time, so splits with them are made only once a phase asks.
            source = self._load_splits(negatives=True)
            self.labelled = self._serve(source, negatives=True)
            self.source_splits, self._has_negatives = source, True
        examples = self.examples(request.split, with_masks)
        count = examples.total if recognizes else examples.accepted
        draws = self.draws if request.split == DRAWS else None
        validates_symbols = request.split == "val" and "symbol" in request.objectives
        with_probabilities = self._validation_draws if validates_symbols else draws
        return StringBatches(
            request=request,
            spec=self.spec,
            examples=examples,
            sizes=examples.sizes[:count],
            tokens=examples.lengths[:count] + 1,
            scored=int(examples.predictions.sum()),
            longest=draws.strings.width if draws else self.labelled.longest,
            surprisal=with_probabilities.surprisal if with_probabilities else None,
            surprisal_by_length=draws.surprisal_by_length if draws else None,
            given_length=self.labelled.score_after is not None,
            batch_size=self.config.data.batch_size,
            by_length=self.config.data.batching == "by_length",
            hashes=self.input_hashes[request.split][:count],
            training_hashes=self.input_hashes["train"],
            sampling_seed=None if self.config.data.path else self.config.data_seed,
            is_streamed=self.config.data.stream,
        )

    def train_dataloader(self, phase: str | None = None) -> Loader:
        """Return shuffled batches of the training split, or under `stream` of new examples.

        They are already shared out among the ranks, and follow any `curriculum_steps`.
        """
        data = self.config.data
        if not (data.stream or data.curriculum_steps):
            return super().train_dataloader(phase)
        training = self.batches(self._request("train", self._objectives(phase)))
        length, epochs = batches_in_an_epoch(training, data), itertools.count()
        return Loader(length, lambda: self._staged_epoch(training, length, next(epochs)))

    def _staged_epoch(self, training: StringBatches, length: int, epoch: int) -> Iterator[Batch]:
        """Yield an epoch of `length` batches, which depends on the seeds and its number alone."""
        config, steps = self.config, epoch * length + np.arange(length)
        if trainer := self.trainer:
            epoch, length = trainer.current_epoch, int(min(length, trainer.num_training_batches))
            steps = trainer.global_step + np.arange(length) // trainer.accumulate_grad_batches
        seeds = (config.data_seed, config.seed)
        rng = np.random.default_rng((*seeds, TRAINING_STREAM, self.phase_index, epoch))
        negatives = "recognize" in training.request.objectives
        make = partial(SplitBuilder, self.language, config.data, config.data_seed, negatives)
        builder = self.cache.once(("stream", negatives), make)
        self.epoch_tokens = []
        for batches, plan in plan_epoch(training, self.language, builder, config.data, steps, rng):
            self.epoch_tokens += [int(batches.tokens[rows].sum()) for rows in plan]
            yield from batches.training(plan, self._device())

    def test_passes(self, objectives: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        """Give recognition a pass of its own, since it alone needs the rejected strings."""
        others = tuple(head for head in objectives if head != "recognize")
        passes = [("test", others)] if others else []
        if "recognize" in objectives:
            passes.append(("test", ("recognize",)))
        if "symbol" in objectives and self.draws:
            passes.append((DRAWS, ("symbol",)))
        return passes

    # A user's input

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[Tokens]:
        """Yield a file's strings in batches, and a pipe's or a terminal's one at a time."""
        if self.config.data.score_padding or self.config.data.lookahead:
            raise InputError("predict needs a run without data.score_padding and data.lookahead")
        parse = parse_examples if self.language.answers else parse_lines
        rows = (
            self._tokenizer.encode(line.words, f"{name}:{line.number}", not line.is_whole)
            for line in typed_lines(stream, name, self.language.symbol_codes, parse)
        )
        spec = self.language_spec
        classes = max(len(spec.answers), len(spec.symbols), spec.slots * len(spec.stack_symbols))
        symbols = min(_SYMBOLS_AT_ONCE, _LOGITS_AT_ONCE // classes) if is_a_file(stream) else 1
        yield from map(self._as_tokens, in_batches(rows, symbols))

    def tokens_of(self, words: list[str], place: str, complete: bool = True) -> Tokens:
        """Encode one string as a batch. `place` says in an error where it is from."""
        return self._as_tokens([self._tokenizer.encode(words, place, complete)])

    def _as_tokens(self, rows: list[list[int]]) -> Tokens:
        tokens = self.language_spec.vocabulary.encode(Strings.from_lists(rows))
        return Tokens(torch.from_numpy(tokens), torch.tensor([len(row) + 1 for row in rows]))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.language)

    # Stored splits

    def to_arrays(self) -> dict[str, Array]:
        scores_symbols = "symbol" in self.config.definition.tested_objectives(self.config.phases)
        draws = self._source_draws() if scores_symbols else None
        return self.source_splits.to_arrays() | (draws.to_arrays() if draws else {})

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.source_splits = Splits.from_arrays(arrays)
        self._stored_draws, self._is_restored = Draws.from_arrays(arrays), True
        # A shared cache is found by the files' contents, and a stored run's files may be gone.
        if self.config.data.path or self.config.data.extra_path:
            self.cache = DatasetCache()

    def restore_spec(self, spec: dict[str, Any]) -> None:
        super().restore_spec(spec)
        self._stored_spec = spec

    def use(self, splits: Splits, with_draws: bool, other_test: Config | None) -> None:
        """Serve exactly these splits. `other_test` is the config of a test from other data."""
        refuse_reserved_symbol(self.language)
        self.other_test = other_test
        self.labelled, self._has_negatives = self._label(splits, {}), True
        if not with_draws:
            self.draws = None

    @property
    def contents_digest(self) -> str:
        """A digest of all strings, and of the validation labels, which stand for the others."""
        language, digest = self.language, hashlib.sha256()
        for part in self.source_splits.parts.values():
            digest.update(part.hashes(language.alphabet).tobytes())
            if language.answers:
                digest.update(part.accepted.digest().encode())
        if language.labels:
            trace = language.run(self.source_splits["val"].accepted)
            digest.update(np.column_stack([trace.states, trace.stacks]).astype("<i4").tobytes())
        return digest.hexdigest()[:16]

    # Checks and notes

    def check_source(self) -> None:
        if self.config.data.path is None and self.language.corpus is None:
            population = population_of(self.language, self.config.data)
            if isinstance(population, TaskPopulation):
                population.check()

    def prepare(self) -> None:
        for split in NAMES:
            self.examples(split)
        super().prepare()

    def cautions(self) -> Notes:
        return self.labelled.left_out | super().cautions() | self.splits.notes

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


def _config_of(data_keys: Mapping[str, Any], seed: int | None, slots: int | None) -> Config:
    """Resolve the arguments of a `PDADataModule`, for a phase that needs no rejected strings."""
    settings: dict[str, Any] = {
        f"data.{name}": os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in data_keys.items()
    }
    if slots:
        settings["model.slots"] = slots
    config = resolve(settings | {"seed": seed or 0})
    if config.has_answers:
        return config
    return validate(settings_of(config) | {"model.phases": ["oracle"]})
