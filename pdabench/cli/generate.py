"""`pdabench generate`"""

from collections.abc import Sequence
from pathlib import Path

from pdabench.cli.parsing import LANGUAGE_KEYS, CommandParser, data_keys
from pdabench.data import export
from pdabench.data.cache import load_splits
from pdabench.data.language import language_of
from pdabench.data.splits import describe
from pdabench.errors import InputError
from pdabench.formal.strings import Strings
from pdabench.runs.migrations import current_dataset_keys
from pdabench.storage import json_text, read_json, replacing_together


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "generate",
        "--data.language NAME [--data.KEY VALUE]... [--seed N] --out DIR",
        summary,
        "pdabench generate --data.language dyck --data.train_size 1000 --out dyck",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument(
        "--format", choices=["jsonl", "flare"], default="jsonl", help="default: jsonl"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace other data in DIR")
    parser.add_settings(
        ["seed", *data_keys("lookahead", "score_padding")],
        [*LANGUAGE_KEYS, "data.max_length", "data.train_size", "seed"],
        with_config=True,
    )
    options = parser.read(arguments)
    config, out = parser.language_config(), Path(options.out)
    language = language_of(config.data)

    language.annotation(Strings.blank(0, 0))  # One that cannot label strings refuses now.

    about: dict[str, object] = {"format": export.FORMAT, "seed": config.data_seed}
    about["data"] = config.data.model_dump(exclude={"seed"})
    try:
        _refuse_other_data(out, about)
        outdated = []
    except InputError:
        if not options.overwrite:
            raise
        outdated = [out / name for name in export.FILE_NAMES]
    splits = load_splits(language, config.data, config.data_seed, negatives=True)
    write = export.write_flare if options.format == "flare" else export.write_jsonl
    with replacing_together(outdated) as replacing:
        # First, so that the same command can finish what an interrupted one began.
        with replacing(out / "dataset.json") as file:
            file.write(json_text(about | {"splits": describe(splits, language)}).encode())
        write(splits, language, out, replacing)
    for name, split in splits.parts.items():
        print(
            f"{name}: {len(split.accepted):,} accepted and {len(split.rejected):,} rejected strings"
        )


def _refuse_other_data(out: Path, about: dict[str, object]) -> None:
    names = [*export.FILE_NAMES, "dataset.json"]
    if not (taken := [name for name in names if (out / name).exists()]):
        return
    there = read_json(out / "dataset.json", export.FORMAT) if "dataset.json" in taken else {}
    there["data"] = current_dataset_keys(there.get("data") or {})
    del there["data"]["seed"]
    if any(there.get(key) != value for key, value in about.items()):
        raise InputError(
            f"--out: {out / taken[0]} holds other data. Use another folder, or --overwrite."
        )
