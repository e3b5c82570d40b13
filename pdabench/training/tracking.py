"""Logging to W&B. The run folder is the primary record, so a W&B failure only gives a warning."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pdabench.config.identity import data_label, digest
from pdabench.config.protocols import modified_switches
from pdabench.config.schema import Config
from pdabench.config.sections import WandbConfig
from pdabench.errors import warn
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import Epoch, Record, Result, kept_values

if TYPE_CHECKING:
    from pdabench.training.progress import Progress

DEFAULT_PROJECT = "pdabench"
STEP = "step"
TABLES = {"by_slot": "slot", "by_depth": "depth", "by_length": "length", "by_kind": "kind"}
LOGIN_HELP = "Log in with `wandb login`, or set WANDB_API_KEY."

_FLAT = (
    "language",
    "k",
    "m",
    "n",
    "backbone",
    "decomposition",
    "alpha",
    "layers",
    "lr",
    "loss_weighting",
)
_QUIET_MODES = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
_INIT_SECONDS = 20
_FINISH_SECONDS = 60


def under_sweep_agent() -> bool:
    """Return whether a W&B sweep agent started this process."""
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def wandb_settings() -> Any:
    """Return wandb's own settings: the environment, and what `wandb login` and others wrote."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb.setup().settings


def is_logged_in() -> bool:
    """Return whether W&B has a login, without prompting and without asking a server."""
    host = wandb_settings().base_url
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="pdabench", prompt=False) is not None


def choose_mode(config: WandbConfig) -> str:
    """Choose online, offline or disabled, so that `wandb.init` never has to ask for a key."""
    if config.mode in ("offline", "disabled"):
        return config.mode
    # The variable wins over wandb's files, so a disabled run need not import wandb to know.
    if config.mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
        return "disabled"
    if config.mode == "auto" and (asked := wandb_settings().mode) in _QUIET_MODES:
        return _QUIET_MODES[asked]
    if is_logged_in():
        return "online"
    if config.mode == "online":
        warn(f"wandb.mode is online, but there is no login, so this run logs offline. {LOGIN_HELP}")
    return "offline"


def project_name(configured: str | None) -> str:
    """Return the W&B project: the configured one, or else wandb's own setting, or the default."""
    return configured or wandb_settings().project or DEFAULT_PROJECT


def logged_config(config: Config, identity: Record) -> Record:
    """Return the resolved config, with flat names to group by: W&B groups by no dotted key."""
    stored = config.stored()
    keys = stored["data"] | stored["model"]
    others = {key: value for key, value in identity.items() if key != "seed"}
    if config.data.seed is not None:
        others["data.seed"] = config.data.seed
    return {
        **stored,
        **{name: keys[name] for name in _FLAT if name in keys},
        "language_label": data_label(config),
        "modified": bool(modified_switches(config)),
        # `setting` groups runs that differ only in seed. `pair` also ignores the decomposition.
        "setting": digest(others)[:8],
        "pair": digest({k: v for k, v in others.items() if k != "model.decomposition"})[:8],
    }


def kept_summary(kept_epochs: list[Epoch]) -> Record:
    """Return the logged values of the best epochs, which a W&B sweep ranks by."""
    return kept_values(kept_epochs) | {"kept_epoch": kept_epochs[-1].epoch} if kept_epochs else {}


def logged_summary(result: Result) -> Record:
    """Return a result's scores and sizes, under the flat names that are logged."""
    groups = {"test": result.test, "baseline": result.baseline, "ceiling": result.ceiling}
    groups |= {f"phase{index}": phase.test for index, phase in enumerate(result.phases)}
    return {
        **{f"{group}/{name}": scores[name] for group, scores in groups.items() for name in scores},
        "parameters": result.parameters,
        "hidden_size": result.hidden_size,
        "lm_sees_future": bool(result.sees_future),
        "notes": " ".join(result.notes.values()),
        "train_tokens_per_second": result.timing.get("train_tokens_per_second"),
    }


class Tracker:
    """Logs a run to W&B. Each row of `metrics.jsonl` is one W&B row, and its number the step."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        self._run: Any = None
        self._logged = 0

    @contextmanager
    def running(self, progress: "Progress") -> Iterator[None]:
        """Start a W&B run, offline if need be, send it the history, and finish it on exit."""
        mode = "offline"
        with self._warning_on_failure("could not read its settings, and logs offline"):
            mode = choose_mode(self._config.wandb)
        if mode == "online":
            with self._warning_on_failure("could not start online, and logs offline"):
                self._run = self._start("online")
        if self._run is None and mode != "disabled":
            with self._warning_on_failure("could not start"):
                self._run = self._start("offline", afresh=mode == "online")
        self.log(progress)
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            if self._run is not None:
                self._finish(exit_code)

    def _finish(self, exit_code: int) -> None:
        folder, start = self._run.settings.sync_dir, time.monotonic()
        with self._warning_on_failure("could not finish"):
            self._run.finish(exit_code)
        if time.monotonic() - start >= _FINISH_SECONDS:
            warn(f"W&B's server stopped answering. Upload the rest with: wandb sync {folder}")

    def log(self, progress: "Progress") -> None:
        """Send the rows that W&B does not have yet."""
        if self._run is None:
            return
        with self._warning_on_failure("could not log"):
            for number in range(self._logged, len(progress.history)):
                self._run.log(progress.history[number], step=number, commit=True)
                self._logged = number + 1
            # A sweep ranks by the summary, which would otherwise hold the last epoch's values.
            self._run.summary.update(kept_summary(progress.kept_epochs()))

    def log_result(self, result: Result, step: int) -> None:
        """Send the test scores, their breakdown as tables, and the result as an artifact."""
        if self._run is None:
            return
        with self._warning_on_failure("could not log the result"):
            import wandb

            # Logged, and not only put in the summary, because a sweep reads its metric from there.
            self._run.log({STEP: step, **logged_summary(result)})
            tables = {
                grouping: wandb.Table(columns=[group, "metric", "test", "baseline"], data=rows)
                for grouping, group in TABLES.items()
                if (rows := _table_rows(result.breakdown, grouping))
            }
            self._run.log(tables)
            self._run.summary.update(kept_summary(result.kept_epochs))
            artifact = wandb.Artifact(f"result-{self._run.id}", type="result")
            for path in (self._folder.result_path, self._folder.config_path):
                artifact.add_file(str(path), skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact)

    def _start(self, mode: str, afresh: bool = False) -> Any:
        project = project_name(self._config.wandb.project)
        import wandb

        if afresh:
            # After a failed `wandb.init`, the run's id stays in use until teardown.
            wandb.teardown()
        settings, record = self._config.wandb, self._folder.record()
        # An offline run cannot resume, so the whole history is logged again in place of the old.
        for old in self._folder.path.glob(f"wandb/offline-run-*-{record['id']}"):
            shutil.rmtree(old)
        config = logged_config(self._config, record["identity"])
        # Online, the system monitor is left to the user's own settings.
        monitor: Any = (
            {"x_disable_stats": True, "x_disable_meta": True} if mode == "offline" else {}
        )
        run = wandb.init(
            mode=mode,  # type: ignore[arg-type]
            id=os.environ.get("WANDB_RUN_ID") if under_sweep_agent() else record["id"],
            resume="allow" if mode == "online" else None,
            dir=self._folder.path,
            project=project,
            entity=settings.entity,
            group=settings.group,
            name=settings.name or wandb_settings().run_name or self._folder.path.resolve().name,
            tags=settings.tags or None,
            config=None if under_sweep_agent() else config,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=_INIT_SECONDS,
                finish_timeout=_FINISH_SECONDS,
                console="off",
                disable_git=True,
                save_code=False,
                x_save_requirements=False,
                **monitor,
            ),
        )
        if under_sweep_agent():
            # A grid sweep counts a point as done only if the run's config keeps its exact values.
            swept = {key: value for key, value in config.items() if key in run.config}
            others = {key: value for key, value in config.items() if key not in swept}
            run.config.update(others | {"resolved": swept}, allow_val_change=True)
        run.define_metric("*", step_metric=STEP)
        self._logged = run.step if mode == "online" else 0
        if mode == "online":
            print(f"W&B: {run.url}", file=sys.stderr)
        return run

    @contextmanager
    def _warning_on_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = (str(error) or type(error).__name__).splitlines()[0]
            warn(f"W&B {what}: {cause}. The run folder has everything.")


def _table_rows(breakdown: Record, grouping: str) -> list[Any]:
    """Return a row of group, metric, test score and baseline for each score in a grouping."""
    baseline = breakdown["baseline"].get(grouping, {})
    return [
        [
            int(group) if group.isdigit() else group,
            metric,
            value,
            baseline.get(metric, {}).get(group),
        ]
        for metric, values in breakdown["test"].get(grouping, {}).items()
        for group, value in values.items()
    ]
