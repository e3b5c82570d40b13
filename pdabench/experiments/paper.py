"""The trials behind the paper's tables and figures, from the sweep files in sweeps/paper."""

from pathlib import Path

from pdabench.config.keys import Settings
from pdabench.config.shipped import shipped
from pdabench.errors import InputError, suggest
from pdabench.experiments.executors.trials import Trial, plan_trials
from pdabench.experiments.sweep import Sweep, read_sweep

EXPERIMENTS = (
    *("table3", "overall", "decomposition", "tsne", "scale", "two_phase", "loss_weights", "audit"),
)
SPANS_PROTOCOLS = "audit"
"""The one experiment that runs under both protocols."""


def paper_trials(
    name: str, scale: str, protocol: str, given: Settings, out: Path
) -> tuple[Sweep, list[Trial]]:
    """Return an experiment's sweep, and its trials under `out`. The `given` settings win."""
    if name not in EXPERIMENTS:
        raise InputError(f"{name!r} is not an experiment. {suggest(name, EXPERIMENTS)}")
    suffix = "_quick" if scale == "quick" else ""
    sweep = read_sweep(str(shipped("sweeps") / "paper" / f"{name}{suffix}.yaml"))
    points = [p for p in sweep.points() if name == SPANS_PROTOCOLS or p["protocol"] == protocol]
    return sweep, plan_trials(sweep.overridden(points, given), out)
