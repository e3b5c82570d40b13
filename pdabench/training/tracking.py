"""Logging to W&B. The run folder is the record; a W&B failure warns and never costs a run."""

import netrc
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlparse

from pdabench.config.identity import digest, language_label
from pdabench.config.protocols import modified_switches
from pdabench.config.schema import Config, WandbConfig
from pdabench.errors import warn
from pdabench.training.run_folder import Record, RunFolder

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
_INIT_SECONDS = 20
_FINISH_SECONDS = 60


def under_sweep_agent() -> bool:
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def has_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    server = urlparse(os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai")
    try:
        hosts = netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")).hosts
    except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
        return False
    return any(hosts.get(name or "", ("", "", ""))[2] for name in (server.netloc, server.hostname))


def choose_mode(config: WandbConfig) -> str:
    """Settled before `wandb.init`, which would prompt for a key or raise."""
    wanted: str = config.mode
    if wanted == "auto":
        asked = os.environ.get("WANDB_MODE", "")
        wanted = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}.get(
            asked, "auto"
        )
    if wanted not in ("auto", "online"):
        return wanted
    if has_key():
        return "online"
    if wanted == "online":
        warn(
            f"wandb.mode is online, but no key is configured, so this run logs offline. "
            f"{LOGIN_HELP}"
        )
    return "offline"


def logged_config(config: Config, identity: Record) -> Record:
    """The resolved config, with flat names to group by: W&B groups by no dotted key."""
    stored = config.stored()
    own = stored["data"] | stored["model"]
    others = {key: value for key, value in identity.items() if key != "seed"}
    return {
        **stored,
        **{name: own[name] for name in _FLAT if name in own},
        "language_label": language_label(config),
        "modified": bool(modified_switches(config)),
        # One `setting` spans seeds alone; one `pair` spans the two decompositions too.
        "setting": digest(others)[:8],
        "pair": digest({k: v for k, v in others.items() if k != "model.decomposition"})[:8],
    }


def logged_summary(result: Record) -> Record:
    summary = {
        f"{group}/{name}": value
        for group in ("test", "baseline", "ceiling")
        for name, value in result.get(group, {}).items()
    }
    for index, phase in enumerate(result["phases"]):
        summary |= {f"phase{index}/{name}": value for name, value in phase["test"].items()}
    return summary | {
        "parameters": result["parameters"],
        "hidden_size": result["hidden_size"],
        "lm_sees_future": bool(result["sees_future"]),
        "notes": " ".join(result["notes"]),
        "train_tokens_per_second": result["timing"]["train_tokens_per_second"],
    }


class Tracker:
    """Each row of `metrics.jsonl` is one W&B row, with the row's number as W&B's own step."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        self._run: Any = None
        self._logged = 0

    @contextmanager
    def running(self, history: Sequence[Record]) -> Iterator[None]:
        mode = choose_mode(self._config.wandb)
        if mode == "online":
            with self._forgiving("could not start online, and logs offline"):
                self._run = self._start("online")
        if self._run is None and mode != "disabled":
            with self._forgiving("could not start"):
                self._run = self._start("offline", afresh=mode == "online")
        self.log(history)
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            with self._forgiving("could not finish"):
                if self._run is not None:
                    self._run.finish(exit_code)

    def log(self, history: Sequence[Record]) -> None:
        """Send the rows that W&B does not have yet."""
        if self._run is None:
            return
        with self._forgiving("could not log"):
            for number in range(self._logged, len(history)):
                self._run.log(history[number], step=number, commit=True)
                self._logged = number + 1

    def log_result(self, result: Record) -> None:
        if self._run is None:
            return
        with self._forgiving("could not log the result"):
            import wandb

            # Logged, and not only put in the summary, because a sweep reads its metric from there.
            self._run.log({STEP: self._folder.history()[-1][STEP], **logged_summary(result)})
            tables = {
                grouping: wandb.Table(columns=[group, "metric", "test", "baseline"], data=rows)
                for grouping, group in TABLES.items()
                if (rows := _table_rows(result["breakdown"], grouping))
            }
            self._run.log(tables)
            artifact = wandb.Artifact(f"result-{self._run.id}", type="result")
            for path in (self._folder.result_path, self._folder.config_path):
                artifact.add_file(str(path), skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact)

    def _start(self, mode: str, afresh: bool = False) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        if afresh:
            # A start that failed keeps its hold on the run's id.
            wandb.teardown()
        settings, record = self._config.wandb, self._folder.record()
        # An offline run cannot resume, so the whole history is logged again in place of the old.
        for old in self._folder.path.glob(f"wandb/offline-run-*-{record['id']}"):
            shutil.rmtree(old)
        run = wandb.init(
            mode=mode,  # type: ignore[arg-type]
            id=os.environ.get("WANDB_RUN_ID") if under_sweep_agent() else record["id"],
            resume="allow" if mode == "online" else None,
            dir=self._folder.path,
            project=settings.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
            entity=settings.entity,
            group=settings.group,
            name=settings.name or self._folder.path.resolve().name,
            tags=settings.tags or None,
            config=logged_config(self._config, record["identity"]),
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=_INIT_SECONDS,
                finish_timeout=_FINISH_SECONDS,
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_stats=mode == "offline",
                x_disable_meta=mode == "offline",
                x_save_requirements=False,
            ),
        )
        run.define_metric("*", step_metric=STEP)
        self._logged = run.step if mode == "online" else 0
        if mode == "online":
            print(f"W&B: {run.url}", file=sys.stderr)
        return run

    @contextmanager
    def _forgiving(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = (str(error) or type(error).__name__).splitlines()[0]
            warn(f"W&B {what}: {cause}. The run folder has everything.")


def _table_rows(breakdown: Record, grouping: str) -> list[list[Any]]:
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
