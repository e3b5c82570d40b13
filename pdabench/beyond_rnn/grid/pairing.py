"""Which arrays hold images, which their labels, and which split they are in: all by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdabench.data.files import (
    HELD_OUT,
    FilesBySplit,
    held_out_as,
    refuse_rivals,
    split_named_in,
    words_of,
)
from pdabench.data.splits import POOL
from pdabench.errors import InputError, suggest, warn
from pdabench.formal.strings import Array
from pdabench.util.wording import first_few

_IMAGES = re.compile(r"x|images?|imgs?|data|inputs?")
_LABELS = re.compile(r"y|labels?|targets?|masks?")
_BOTH = re.compile(r"np[yz]|gz|idx|ubyte")


class Name(NamedTuple):
    file: Path
    key: str
    """Within an npz file; otherwise empty."""

    def __str__(self) -> str:
        return f"{self.file}[{self.key}]" if self.key else str(self.file)

    @property
    def short(self) -> str:
        return self.key or self.file.name

    @property
    def role(self) -> str | None:
        """`images`, `labels`, or None."""
        if self.key in ("arr_0", "arr_1"):
            return "images" if self.key == "arr_0" else "labels"
        for text in [self.key] if self.key else [self.file.name, self.file.parent.name]:
            words = words_of(text)
            if "names" in words:
                return None
            if any(map(_LABELS.fullmatch, words)):
                return "labels"
            if any(map(_IMAGES.fullmatch, words)):
                return "images"
        return None

    @property
    def stem(self) -> tuple[str, ...]:
        """What images share with their labels: all words of the path but those of the role."""
        key = "" if self.key in ("arr_0", "arr_1") else self.key
        words = words_of(re.sub(r"idx\d", "", f"{self.file} {key}"))
        return tuple(w for w in words if not any(p.fullmatch(w) for p in (_IMAGES, _LABELS, _BOTH)))


Pairs = dict[str, list[tuple[Name, Name]]]
"""For each split, the names of its images and their labels."""


def plainly_named(arrays: Mapping[Name, Array]) -> dict[Name, Array]:
    """Drop scikit-learn's flat copy of the images, and take `labels.npz` for labels."""
    plain, counts = {}, Counter(name.file for name in arrays)
    for name, array in arrays.items():
        images = arrays.get(Name(name.file, "images"), array)
        if (
            name.key == "data"
            and images.ndim > array.ndim
            and np.array_equal(images.ravel(), array.ravel())
        ):
            continue
        by_file = Name(name.file, "")
        is_alone = counts[name.file] == 1 and name.key == "arr_0" and by_file.role == "labels"
        plain[by_file if is_alone else name] = array
    return plain


def chosen_arrays(arrays: Mapping[Name, Array], wanted: Sequence[str]) -> dict[Name, Array]:
    """Return the `wanted` arrays, under names that give their role and their split."""
    if len(wanted) % 2:
        raise InputError("grid.arrays: name images and their labels in turn, such as x,y")
    chosen: dict[Name, Array] = {}
    for number, text in enumerate(wanted):
        if not (names := [name for name in arrays if text in (name.key, name.file.name)]):
            found = [name.short for name in arrays]
            raise InputError(f"grid.arrays: there is no array {text!r}. {suggest(text, found)}")
        split = split_named_in(wanted[number - number % 2], is_array=True) or ""
        key = f"{('images', 'labels')[number % 2]} {split} {number // 2}"
        chosen |= {Name(name.file, key): arrays[name] for name in names}
    return chosen


def pairs_by_name(path: str, files: FilesBySplit, arrays: Mapping[Name, Array]) -> Pairs:
    file_splits = {file: split for split, own in files.items() for file in own}
    by_split: dict[str, list[Name]] = defaultdict(list)
    for name in arrays:
        if name.role is not None:
            own = split_named_in(name.key, is_array=True)
            if own is None and file_splits[name.file] == POOL and len(file_splits) > 1:
                own = split_named_in(name.file.name, is_array=True)
            by_split[own or file_splits[name.file]].append(name)
    if HELD_OUT in by_split and (split := held_out_as(set(by_split))):
        by_split[split] = by_split[HELD_OUT]
    by_split.pop(HELD_OUT, None)
    if POOL in by_split and len(by_split) > 1:
        # As in x, y, x_test and y_test.
        by_split.setdefault("train", by_split.pop(POOL))
    pairs = {
        split: _without_copies(_paired(path, split, names, arrays), arrays)
        for split, names in (by_split or {POOL: []}).items()
    }
    if len(in_files := [im.short for im, _ in pairs.get(POOL, []) if im.key]) > len(set(in_files)):
        warn(f"data.path: the arrays of {len(in_files)} files name no split, and are pooled")
    elif len(in_files) > 1:
        raise InputError(
            f"data.path: {path} has several arrays of images ({first_few(in_files)}) whose names "
            "give no split. Put train, val or test in them, as in x_train and y_train."
        )
    refuse_rivals(path, {split: _sources(split, own) for split, own in pairs.items()})
    read = {name for own in pairs.values() for pair in own for name in pair}
    if unread := [name.short if name.key else str(name) for name in arrays if name not in read]:
        warn(
            "data.path: these arrays are not read, since they are copies, or their names give no "
            f"images or labels of a split: {first_few(unread)}"
        )
    return pairs


def _paired(
    path: str, split: str, names: Sequence[Name], arrays: Mapping[Name, Array]
) -> list[tuple[Name, Name]]:
    images, labels = ([n for n in names if n.role == role] for role in ("images", "labels"))
    if len(images) == len(labels) == 1:
        return [(images[0], labels[0])]
    labels_of = {name.stem: name for name in labels}
    match = sorted(name.stem for name in images) == sorted(name.stem for name in labels)
    if images and match and (len(labels_of) == len(labels) or _are_copies(images, arrays)):
        return [(name, labels_of[name.stem]) for name in images]
    raise InputError(
        f"data.path: {path} has {len(images)} arrays of images and {len(labels)} of labels"
        f"{'' if split == POOL else f' for {split}'}, which do not pair by name. An npz file needs "
        "x and y, or images and labels. For IDX files, name the folder that has both. "
        f"It has: {first_few([name.short for name in arrays])}. Or choose with grid.arrays."
    )


def _are_copies(names: Sequence[Name], arrays: Mapping[Name, Array]) -> bool:
    return all(np.array_equal(arrays[names[0]], arrays[name]) for name in names)


def _without_copies(
    pairs: Sequence[tuple[Name, Name]], arrays: Mapping[Name, Array]
) -> list[tuple[Name, Name]]:
    kept: list[tuple[Name, Name]] = []
    for pair in pairs:
        if not any(
            all(_are_copies(both, arrays) for both in zip(pair, other, strict=True))
            for other in kept
        ):
            kept.append(pair)
    return kept


def _sources(split: str, pairs: Sequence[tuple[Name, Name]]) -> list[str]:
    """Name where a split's arrays come from. A folder named after the split is one source."""
    folders = {name.file.parent.name for name, _ in pairs}
    if len(folders) == 1 and split_named_in(min(folders)) == split:
        return list(folders)
    return [f"{name.file.name} {name.key}".strip() for name, _ in pairs]
