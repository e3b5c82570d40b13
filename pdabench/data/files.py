"""Finds the files of each split in `data.path`, for every task: a file, a folder or a pattern."""

import glob
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from pdabench.config.task import FileKind
from pdabench.data.splits import NAMES, POOL
from pdabench.errors import InputError, suggest, warn
from pdabench.util.text import open_bytes
from pdabench.util.wording import first_few

MAX_FILES = 100_000
MAX_FILE_BYTES = 2_000_000_000
MAX_TEXT_BYTES = 500_000_000
FLARE_STRINGS, FLARE_LABELS = "main.tok", "labels.txt"
FLARE_SPLITS = {"val": ("validation-short", "validation-long", "validation"), "test": ("test",)}
NEVER_DATA = (".", "readme", "license", "licence", "thumbs.db", "desktop.ini")

HELD_OUT = "held out"
"""The label for names such as `eval`: the test split if there is none, or else validation."""

_ENDINGS = "(s|sets?|data|files?)?"
_SPLIT_WORDS = {
    "train": f"(train(ing)?|trn){_ENDINGS}",
    "val": f"(val|valid|validate|validation|dev|devel|development){_ENDINGS}|testa",
    "test": f"(test(ing)?|tst){_ENDINGS}|test[sl][ra]|testb|devtest",
    HELD_OUT: f"(eval|evaluation|heldout|holdout){_ENDINGS}",
}
# These apply to array names only: in a file's name, tr and te may mean Turkish and Telugu.
_ARRAY_WORDS = {"tr": "train", "va": "val", "te": "test", "ts": "test"}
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


class _DataFile(NamedTuple):
    """A file, with the split that its name or its folder's name gives."""

    path: Path
    split: str | None
    source: Path
    """The file or folder whose name gives the split."""


def find_files(name: str, file_kind: FileKind = "strings") -> FilesBySplit:
    """Return the files by split, or under POOL if their names give at most one split.

    A warning names the files that are left out. For paired files, such as images and labels, the
    task's reader checks for duplicates and competing training sets itself.
    """
    path = Path(name)
    if path.is_file():
        _refuse_feature_files([path], file_kind)
        return {POOL: [path]}
    files = list_files(name)
    if (path / FLARE_STRINGS).is_file():
        by_split = flare_files(path)
        _name_unread([f for f in files if f.name == FLARE_STRINGS], by_split, "no split is left")
        return by_split
    if not files:
        beside = sorted(map(str, path.parent.iterdir())) if path.parent.is_dir() else []
        hint = suggest(name, beside, 3) if beside and not path.is_dir() else ""
        raise InputError(f"data.path: no such file, or no files in it: {name}. {hint}".strip())
    root = Path(*takewhile(lambda part: path.is_dir() or not glob.has_magic(part), path.parts))
    named = _named_files(_likely_data(files, file_kind), root)
    if any(file.split for file in named):
        chosen = _one_data_set(named, root)
        _refuse_unnamed_test(chosen, [file.path for file in named if not file.split])
    else:
        chosen = {POOL: [file for file in named if not _ABOUT_THE_DATA.match(file.path.name)]}
        if not chosen[POOL]:
            raise InputError(f"data.path: no file in {name} has train, val or test in its name")
    _refuse_feature_files(
        (file.path for split_files in chosen.values() for file in split_files), file_kind
    )
    if file_kind not in ("arrays", "parallel"):
        chosen = {split: _without_copies(split_files) for split, split_files in chosen.items()}
        refuse_rivals(
            name, {split: _source_names(split_files) for split, split_files in chosen.items()}
        )
    by_split = {split: [file.path for file in split_files] for split, split_files in chosen.items()}
    data_files = [file for file in files if file.name != "dataset.json"]
    _name_unread(
        data_files, by_split, "they name no split, or are copies or parts of another data set"
    )
    return by_split if len(by_split) > 1 else {POOL: next(iter(by_split.values()))}


def words_of(name: str) -> list[str]:
    """Return the words in a file's name: `trainX_2.npy` has train, x, 2 and npy."""
    name = re.sub(r"(?i)(held|hold)[-_ ]out", r"\1out", name.replace("t10k", "test"))
    name = re.sub(r"(?<![A-Za-z])([xyXY])(?=[Tt](rain|est)|[Vv]al)", r"\1 ", name)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)
    return [word.lower() for word in words]


def split_named_in(name: str, is_array: bool = False) -> str | None:
    """Return the split that a name gives. A suffix, as in `brackets.test`, counts first."""
    for part in (name.rpartition(".")[2], name):
        words = words_of(part)
        for split, pattern in _SPLIT_WORDS.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return split
    return next((_ARRAY_WORDS[w] for w in words if w in _ARRAY_WORDS), None) if is_array else None


def held_out_as(named: set[str]) -> str | None:
    """Return the first of `test` and `val` that is not in `named`, for HELD_OUT, or None."""
    return next((split for split in ("test", "val") if split not in named), None)


def _refuse_feature_files(files: Iterable[Path], file_kind: FileKind) -> None:
    """Refuse arrays, audio and images, unless the task reads arrays."""
    if file_kind == "arrays":
        return
    for file in files:
        # train.pt may be Portuguese. If it is torch's, it is refused as it is read.
        if _FEATURE_FILE.fullmatch(file.name) and ".pt" not in file.suffixes:
            raise InputError(f"data.path: {file} is no text. {_TAKES_NO_FEATURES}")


def refuse_names_of_files(cells: Iterable[tuple[str, str]], hint: str = "") -> None:
    """Refuse a manifest: a column of file names. `cells` are pairs of FILE:LINE and text."""
    opening = list(islice(cells, _CELLS_THAT_SHOW_A_MANIFEST))
    names = [(place, cell) for place, cell in opening if _names_a_file(place, cell)]
    if names and 2 * len(names) >= len(opening):
        place, name = names[0]
        raise InputError(
            f"{place}: {name[:80]!r} names a file, and a model would learn the names and not what "
            f"the files hold. {_TAKES_NO_FEATURES} {hint}".strip()
        )


def _names_a_file(place: str, cell: str) -> bool:
    """Return whether a cell looks like a feature file's name, or names a file beside its own."""
    if _FEATURE_FILE.fullmatch(cell) and ("/" in cell or len(cell.split()) <= 2):
        return True
    folder = os.path.dirname(place.rpartition(":")[0])
    return bool(re.search(r"\w[./]\w", cell)) and os.path.isfile(os.path.join(folder, cell))


def _likely_data(files: Sequence[Path], file_kind: FileKind) -> list[Path]:
    """Leave out backups; and scripts, logs and the like, unless the folder has nothing else."""
    files = [file for file in files if not _BACKUP.fullmatch(file.name)]
    treebanks = [file for file in files if file_kind == "conllu" and ".conllu" in file.suffixes]
    return treebanks or [file for file in files if not _BESIDE_DATA.search(file.name)] or files


def held_out_part(parts: Mapping[str, T]) -> T:
    """Return the part of an external data set to test on: test, or else POOL, val or train."""
    return next(parts[name] for name in ("test", POOL, "val", "train") if name in parts)


def list_files(name: str, follow_links: bool = True) -> list[Path]:
    """Return the files in a folder, at any depth, or those that match a pattern."""
    files = list(islice(_walk(name, follow_links), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"data.path: {name} has more than {MAX_FILES:,} files")
    return files


def _walk(name: str, follow_links: bool) -> Iterator[Path]:
    """Yield files in sorted order, apart from run folders, hidden files and links that loop."""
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
    """Return the files by split of a folder in FLaRe's layout."""
    by_split = {"train": [folder / FLARE_STRINGS]}
    for split, names in FLARE_SPLITS.items():
        candidates = (folder / "datasets" / name / FLARE_STRINGS for name in names)
        if (file := next(filter(Path.is_file, candidates), None)) is not None:
            by_split[split] = [file]
    return by_split if len(by_split) > 1 else {POOL: by_split["train"]}


def _named_files(files: Sequence[Path], root: Path) -> list[_DataFile]:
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
        named.append(_DataFile(file, split, agreeing[-1] if agreeing else file))
    return named


def _one_data_set(named: Sequence[_DataFile], root: Path) -> dict[str, list[_DataFile]]:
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


def _refuse_unnamed_test(chosen: Mapping[str, list[_DataFile]], unnamed: Sequence[Path]) -> None:
    """Refuse a file that names no split, if it could be the missing training or test file."""
    if {"train", "test"} <= chosen.keys():
        return
    suffixes = {file.path.suffix for split_files in chosen.values() for file in split_files}
    homes = {file.source.parent for split_files in chosen.values() for file in split_files}
    for path in unnamed:
        is_near = path.parent in homes or path.parent.parent in homes
        if path.suffix in suffixes and is_near and not _ABOUT_THE_DATA.match(path.name):
            raise InputError(
                f"data.path: {path} has none of train, val and test in its name, though "
                "other files have. Rename it, or leave it out with a pattern."
            )


def _without_copies(files: Sequence[_DataFile]) -> list[_DataFile]:
    """Keep only the first of files that have one name and the same contents."""
    name_counts = Counter(file.path.name for file in files)
    firsts: dict[tuple[str, str], _DataFile] = {}
    for file in files:
        digest = contents_digest([file.path]) if name_counts[file.path.name] > 1 else ""
        firsts.setdefault((file.path.name, digest), file)
    return list(firsts.values())


def _source_names(files: Iterable[_DataFile]) -> list[str]:
    """Return the names of the distinct files and folders that give these files their split."""
    return [source.name for source in dict.fromkeys(file.source for file in files)]


def refuse_rivals(name: str, sources: Mapping[str, Sequence[str]]) -> None:
    """Refuse several training files that may be alternative splits of the same examples.

    If they are shards, or share one test set, only warn that they are concatenated.
    """
    if len(training := sources.get("train", [])) < 2:
        return
    tests, shown = sources.get("test", []), ", ".join(training[:4])
    patterns = {re.sub(r"\d+", "0", source) for source in training}
    are_numbered = len(patterns) == 1 and len(set(training)) == len(training)
    are_shards = are_numbered and (not tests or all("-of-" in source for source in training))
    has_one_test = len(tests) == 1 and len(sources.get("val", [])) < 2
    if not (are_shards or has_one_test):
        raise InputError(
            f"data.path: {name} has several training files ({shown}). Choose one split with a "
            "pattern, such as 'FOLDER/*jump*', or to join them put them in a folder named train."
        )
    warn(f"data.path: {len(training)} training files are joined ({shown})")


def _name_unread(files: Sequence[Path], by_split: FilesBySplit, cause: str) -> None:
    """Warn of the files that no split reads."""
    read = {file for split_files in by_split.values() for file in split_files}
    if unread := [file for file in files if file not in read]:
        top = os.path.commonpath([file.parent for file in files])
        shown = first_few([os.path.relpath(file, top) for file in unread])
        warn(f"data.path: these files are not read, since {cause}: {shown}")


def labels_beside(path: Path) -> Path | None:
    """Return FLaRe's file of labels, if `path` is its file of strings."""
    labels = path.with_name(FLARE_LABELS)
    return labels if path.name == FLARE_STRINGS and labels.is_file() else None


def contents_digest(files: Iterable[Path]) -> str:
    """Return one SHA-256 digest of the files' bytes, with those of FLaRe's labels."""
    digest = hashlib.sha256()
    for path in files:
        for part in filter(None, (path, labels_beside(path))):
            with open_bytes(part) as file:
                if part.stat().st_size > MAX_FILE_BYTES:
                    raise InputError(f"{part}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:32]}"
