"""Run folders with chosen scores, made from one real run. The report's tests use them too."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pdabench.config.identity import identity_of
from pdabench.config.keys import flatten
from pdabench.config.resolve import validate
from pdabench.util.yaml_text import dump_yaml

EPOCHS, STEPS_AN_EPOCH = 12, 200


def make_up(
    real: Path,
    folder: Path,
    settings: Mapping[str, Any],
    score: float,
    validation: float | None = None,
    is_cut_short: bool = False,
) -> Path:
    """`real` trained the phase `oracle` alone, and the scores are its `stack_exact`.

    The validation score is reached early, unless the run is cut short while it still rises.
    """
    shutil.copytree(real, folder, ignore=shutil.ignore_patterns("checkpoints", "wandb"))
    record, result = (_read(real / name) for name in ("run.json", "result.json"))
    config = validate(flatten(result["config"]) | dict(settings))
    template = json.loads((real / "metrics.jsonl").read_text().splitlines()[0])
    history = []
    for epoch in range(EPOCHS):
        progress = (epoch + 1) / EPOCHS if is_cut_short else min(1, (epoch + 1) / 4)
        reached = progress * (score if validation is None else validation)
        values = {"val/stack_exact": reached, "val/loss": 2 - reached, "train/loss": 2 - reached}
        history.append(template | values | {"epoch": epoch, "step": (epoch + 1) * STEPS_AN_EPOCH})
    kept = EPOCHS - 1 if is_cut_short else 3
    result["test"]["stack_exact"] = score
    result["phases"][0] |= {"epochs": EPOCHS, "best_epoch": kept}
    result |= {"config": config.stored(), "kept_epochs": [history[kept]]}
    (folder / "run.json").write_text(json.dumps(record | {"identity": identity_of(config, {})}))
    (folder / "config.yaml").write_text(dump_yaml(config.stored()))
    (folder / "result.json").write_text(json.dumps(result))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in history))
    return folder


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def probed(
    folders: Iterable[Path],
    accuracy: float,
    success: float,
    site: str = "layer 1",
    count: int = 2000,
) -> None:
    """Give runs made-up probes. The strongest controls are 0.7, and 0.01 for the swaps."""
    for folder in folders:
        controls = {"untrained": 0.7, "shuffled": 0.5, "last_tokens": 0.6}
        probe = {"site": "output", "probe": "linear", "target": "top 0", "entries": 10 * count}
        rates = {(site, "slot"): success, (site, "random"): 0.01, (site, "nothing"): 0}
        swaps = [
            {"site": at, "swap": swap, "dimensions": 1, "trials": count}
            | dict.fromkeys(("success", "swapped", "others_kept"), rate)
            for (at, swap), rate in rates.items()
        ]
        finding = {
            "format": 1,
            "phase": 0,
            "strings": {"train": count, "test": count},
            "probes": [probe | controls | {"accuracy": accuracy}],
            "interventions": swaps,
            "source": {"settings": {}},
        }
        (folder / "probes").mkdir()
        (folder / "probes/phase-0.json").write_text(json.dumps(finding))
