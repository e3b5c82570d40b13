"""Finds the files of each split in `data.path`, for every task: a file, a folder or a pattern."""

import glob
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from pdabench.config.task import FileKind
from pdabench.data.split_names import HELD_OUT, NAMES, POOL, held_out_as, split_named_in
from pdabench.errors import InputError, suggest, warn
from pdabench.util.text import open_bytes
from pdabench.util.wording import first_few

MAX_FILES = 100_000
MAX_FILE_BYTES = 2_000_000_000
MAX_TEXT_BYTES = 500_000_000
FLARE_STRINGS, FLARE_LABELS = "main.tok", "labels.txt"
FLARE_SPLITS = {"val": ("validation-short", "validation-long", "validation"), "test": ("test",)}
NEVER_DATA = (".", "readme", "license", "licence", "thumbs.db", "desktop.ini")

_BACKUP = re.compile(r".*(~|\.bak|\.orig|\.swp)|~\$.*")
_BESIDE_DATA = re.compile(r"(?i)\.(log|py|pyc|ipynb|sh|md|pdf|html|png|jpg|svg|dot|ini|toml)$")
_ABOUT_THE_DATA = re.compile(r"(?i)notes?\b|vocab|alphabet|symbols|classes|meta|info|stats|config")
# Kaldi and fairseq add an offset into an archive, as in feats.ark:17.
_FEATURE_FILE = re.compile(
    r"(?i).*\w\.(np[yz]|pth?|pkl|h5|hdf5|mat|ark|htk|mfcc?|fbank|safetensors|zip(?=:)"
    r"|wav|flac|mp3|ogg|opus|m4a|sph|aiff?|png|jpe?g|tiff?|bmp|mp4|avi)(\.gz|(:\d+)*)"
)
_TAKES_NO_FEATURES = (
    "This task takes no feature files, audio or images: it reads symbols or words, as text. "
    "Write those into the file itself. Only the task grid reads arrays, of one shape."
)
_CELLS_THAT_SHOW_A_MANIFEST = 100

FilesBySplit = dict[str, list[Path]]
T = TypeVar("T")


class _Named(NamedTuple):
    path: Path
    split: str | None
    source: Path
    """The file or folder whose name gives the split."""


def find_files(name: str, kind: FileKind = "strings") -> FilesBySplit:
    """Return the files by split, or under POOL where their names give at most one.

    Each file that is left out is named in a warning. Where files come in pairs, such as images and
    labels, their reader looks for copies and rival training sets itself.
    """
    path = Path(name)
    if path.is_file():
        _refuse_feature_files([path], kind)
        return {POOL: [path]}
    files = list_files(name)
    if (path / FLARE_STRINGS).is_file():
        found = flare_files(path)
        _name_unread([f for f in files if f.name == FLARE_STRINGS], found, "no split is left")
        return found
    if not files:
        beside = sorted(map(str, path.parent.iterdir())) if path.parent.is_dir() else []
        hint = suggest(name, beside, 3) if beside and not path.is_dir() else ""
        raise InputError(f"data.path: no such file, or no files in it: {name}. {hint}".strip())
    root = Path(*takewhile(lambda part: path.is_dir() or not glob.has_magic(part), path.parts))
    named = _named_files(_likely_data(files, kind), root)
    if any(file.split for file in named):
        chosen = _one_data_set(named, root)
        _refuse_unnamed_test(chosen, [file.path for file in named if not file.split])
    else:
        chosen = {POOL: [file for file in named if not _ABOUT_THE_DATA.match(file.path.name)]}
        if not chosen[POOL]:
            raise InputError(f"data.path: no file in {name} has train, val or test in its name")
    _refuse_feature_files((file.path for own in chosen.values() for file in own), kind)
    if kind not in ("arrays", "parallel"):
        chosen = {split: _without_copies(own) for split, own in chosen.items()}
        refuse_rivals(name, {s: [f.source.name for f in _sources(o)] for s, o in chosen.items()})
    found = {split: [file.path for file in own] for split, own in chosen.items()}
    ours = [file for file in files if file.name != "dataset.json"]
    _name_unread(ours, found, "they name no split, or are copies or parts of another data set")
    return found if len(found) > 1 else {POOL: next(iter(found.values()))}


def _refuse_feature_files(files: Iterable[Path], kind: FileKind) -> None:
    for file in files if kind != "arrays" else ():
        # train.pt may be Portuguese. If it is torch's, it is refused as it is read.
        if _FEATURE_FILE.fullmatch(file.name) and ".pt" not in file.suffixes:
            raise InputError(f"data.path: {file} is no text. {_TAKES_NO_FEATURES}")


def refuse_names_of_files(cells: Iterable[tuple[str, str]], hint: str = "") -> None:
    """Refuse a manifest, whose examples are in other files. Each cell comes after its FILE:LINE."""
    opening = list(islice(cells, _CELLS_THAT_SHOW_A_MANIFEST))
    names = [(place, cell) for place, cell in opening if _names_a_file(place, cell)]
    if names and 2 * len(names) >= len(opening):
        place, name = names[0]
        raise InputError(
            f"{place}: {name[:80]!r} names a file, and a model would learn the names and not what "
            f"the files hold. {_TAKES_NO_FEATURES} {hint}".strip()
        )


def _names_a_file(place: str, cell: str) -> bool:
    if _FEATURE_FILE.fullmatch(cell) and ("/" in cell or len(cell.split()) <= 2):
        return True
    folder = os.path.dirname(place.rpartition(":")[0])
    return bool(re.search(r"\w[./]\w", cell)) and os.path.isfile(os.path.join(folder, cell))


def _likely_data(files: Sequence[Path], kind: FileKind) -> list[Path]:
    """Leave out backups; and scripts, logs and the like, unless the folder has nothing else."""
    files = [file for file in files if not _BACKUP.fullmatch(file.name)]
    of_its_kind = [file for file in files if kind == "conllu" and ".conllu" in file.suffixes]
    return of_its_kind or [file for file in files if not _BESIDE_DATA.search(file.name)] or files


def held_out_part(parts: Mapping[str, T]) -> T:
    """Return the part of other data that a trained run is tested on."""
    return next(parts[name] for name in ("test", POOL, "val", "train") if name in parts)


def list_files(name: str, follow_links: bool = True) -> list[Path]:
    files = list(islice(_walk(name, follow_links), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"data.path: {name} has more than {MAX_FILES:,} files")
    return files


def _walk(name: str, follow_links: bool) -> Iterator[Path]:
    if not Path(name).is_dir():
        yield from (path for path in map(Path, sorted(glob.glob(name))) if path.is_file())
        return
    for folder, folders, files in os.walk(name, followlinks=follow_links):
        is_run, here = "run.json" in files, Path(folder).resolve()
        folders[:] = [
            inner
            for inner in sorted(folders)
            if not (is_run or inner.startswith((".", "__MACOSX")))
            and not here.is_relative_to(Path(folder, inner).resolve())
        ]
        wanted = (file for file in sorted(files) if not file.lower().startswith(NEVER_DATA))
        yield from (Path(folder, file) for file in wanted if not is_run)


def flare_files(folder: Path) -> FilesBySplit:
    found = {"train": [folder / FLARE_STRINGS]}
    for split, names in FLARE_SPLITS.items():
        candidates = (folder / "datasets" / name / FLARE_STRINGS for name in names)
        if (file := next(filter(Path.is_file, candidates), None)) is not None:
            found[split] = [file]
    return found if len(found) > 1 else {POOL: found["train"]}


def _named_files(files: Sequence[Path], root: Path) -> list[_Named]:
    """Give each file the split that it or its folder is named after. The innermost name counts."""
    plain_folders = {file.parent for file in files if not split_named_in(file.name)}
    named = []
    for file in files:
        places = [root / part for part in (file.relative_to(root), *file.relative_to(root).parents)]
        splits = [(place, s) for place in places[:-1] if (s := split_named_in(place.name))]
        if len(splits) > 1 and splits[0][0] == file and file.parent in plain_folders:
            splits = splits[1:]
        split = splits[0][1] if splits else None
        agreeing = [place for place, other in splits if other == split]
        named.append(_Named(file, split, agreeing[-1] if agreeing else file))
    return named


def _one_data_set(named: Sequence[_Named], root: Path) -> dict[str, list[_Named]]:
    """Choose each split's files. A subfolder only adds the splits that the top folder lacks."""
    by_split = defaultdict(list)
    at_top = {file.split for file in named if file.source.parent == root}
    with_training = {file.source.parent for file in named if file.split == "train"}
    for file in named:
        is_other = file.split in at_top or file.source.parent in with_training
        if file.split and not ("train" in at_top and file.source.parent != root and is_other):
            by_split[file.split].append(file)
    if (held_out := by_split.pop(HELD_OUT, None)) and (split := held_out_as(set(by_split))):
        by_split[split] = held_out
    return {split: by_split[split] for split in NAMES if split in by_split}


def _refuse_unnamed_test(chosen: Mapping[str, list[_Named]], unnamed: Sequence[Path]) -> None:
    suffixes = {file.path.suffix for own in chosen.values() for file in own}
    homes = {file.source.parent for own in chosen.values() for file in own}
    for path in () if {"train", "test"} <= chosen.keys() else unnamed:
        is_near = path.parent in homes or path.parent.parent in homes
        if path.suffix in suffixes and is_near and not _ABOUT_THE_DATA.match(path.name):
            raise InputError(
                f"data.path: {path} has none of train, val and test in its name, though "
                "other files have. Rename it, or leave it out with a pattern."
            )


def _without_copies(files: Sequence[_Named]) -> list[_Named]:
    """Keep only the first of files that have one name and the same contents."""
    by_name = defaultdict(list)
    for file in files:
        by_name[file.path.name].append(file)
    firsts = {
        (name, len(same) > 1 and contents_digest([file.path])): file
        for name, same in by_name.items()
        for file in reversed(same)
    }
    kept = set(firsts.values())
    return [file for file in files if file in kept]


def _sources(files: Iterable[_Named]) -> list[_Named]:
    return list({file.source: file for file in files}.values())


def refuse_rivals(name: str, sources: Mapping[str, Sequence[str]]) -> None:
    """Refuse several training sets that may belong to alternative splits of the same examples."""
    if len(training := sources.get("train", [])) < 2:
        return
    tests, shown = sources.get("test", []), ", ".join(training[:4])
    are_numbered = len({re.sub(r"\d+", "0", source) for source in training}) == 1 and len(
        set(training)
    ) == len(training)
    are_shards = are_numbered and (not tests or all("-of-" in source for source in training))
    has_one_test = len(tests) == 1 and len(sources.get("val", [])) < 2
    if not (are_shards or has_one_test):
        raise InputError(
            f"data.path: {name} has several training files ({shown}). Choose one split with a "
            "pattern, such as 'FOLDER/*jump*', or to join them put them in a folder named train."
        )
    warn(f"data.path: {len(training)} training files are joined ({shown})")


def _name_unread(files: Sequence[Path], found: FilesBySplit, cause: str) -> None:
    read = {file for own in found.values() for file in own}
    if unread := [file for file in files if file not in read]:
        top = os.path.commonpath([file.parent for file in files])
        shown = first_few([os.path.relpath(file, top) for file in unread])
        warn(f"data.path: these files are not read, since {cause}: {shown}")


def labels_beside(path: Path) -> Path | None:
    """Return FLaRe's file of labels, if `path` is its file of strings."""
    labels = path.with_name(FLARE_LABELS)
    return labels if path.name == FLARE_STRINGS and labels.is_file() else None


def contents_digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        for part in filter(None, (path, labels_beside(path))):
            with open_bytes(part) as file:
                if part.stat().st_size > MAX_FILE_BYTES:
                    raise InputError(f"{part}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:32]}"
