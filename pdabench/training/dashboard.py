"""The W&B workspace that compares forced with latent runs."""

from collections.abc import Iterator
from typing import Any

from pdabench.errors import InputError, RunError
from pdabench.training.tracking import LOGIN_HELP, STEP, is_logged_in
from pdabench.util.storage import cache_folder, read_json, write_json

FORMAT = 1
NAME = "pdabench: forced against latent"

# `pair` keeps unlike runs apart, so a group's members differ in their seed alone.
GROUP_BY = ("language_label", "backbone", "pair", "decomposition")

_SCORES = ("stack_exact", "stack_accuracy", "close_accuracy", "classification_accuracy")
_LM = "(not a prediction where the backbone is transformer_encoder)"
_TITLES = {"close_accuracy": f"close_accuracy {_LM}", "perplexity": f"perplexity {_LM}"}


def layout() -> dict[str, list[dict[str, Any]]]:
    """Return the sections and their panels, as plain values."""
    bars = [
        {
            "kind": "bar",
            "title": _TITLES.get(name, name),
            "metrics": [f"test/{name}", f"baseline/{name}"],
        }
        for name in (*_SCORES, "perplexity")
    ]
    curves = ("train/loss", "val/loss", "val/stack_exact", "val/classification_accuracy", "phase")
    return {
        "Forced against latent": [
            *bars,
            {"kind": "bar", "title": "parameters", "metrics": ["parameters"]},
        ],
        "Learning curves": [{"kind": "line", "title": key, "metrics": [key]} for key in curves],
        "Against the language's size": [
            {
                "kind": "scatter",
                "title": f"stack_exact against {size}",
                "config": size,
                "metrics": ["test/stack_exact"],
            }
            for size in ("m", "k")
        ],
        "Loss weights": [
            {
                "kind": "line",
                "title": "σ",
                "metrics": ["sigma/symbol", "sigma/state", "sigma/stack"],
            }
        ],
    }


def build_workspace(entity: str, project: str) -> Any:
    """Return an unsaved W&B workspace with the panels of `layout`."""
    import wandb_workspaces.workspaces as ws

    return ws.Workspace(
        entity=entity,
        project=project,
        name=NAME,
        sections=[
            ws.Section(name=name, panels=list(_panels(panels)), is_open=True)
            for name, panels in layout().items()
        ],
        settings=ws.WorkspaceSettings(x_axis=STEP, max_runs=50),
        runset_settings=ws.RunsetSettings(groupby=[ws.Config(key) for key in GROUP_BY]),
    )


def _panels(panels: list[dict[str, Any]]) -> Iterator[Any]:
    import wandb_workspaces.reports.v2 as wr

    spread: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stderr"}
    for panel in panels:
        title, metrics = panel["title"], panel["metrics"]
        if panel["kind"] == "bar":
            yield wr.BarPlot(title=title, metrics=metrics, **spread)
        elif panel["kind"] == "line":
            yield wr.LinePlot(title=title, x=STEP, y=metrics, **spread)
        else:
            yield wr.ScatterPlot(
                title=title, x=wr.Config(panel["config"]), y=wr.SummaryMetric(metrics[0])
            )


def publish(entity: str | None, project: str, url: str | None) -> str:
    """Save the workspace to W&B, and return its URL.

    This updates the workspace at `url`, or by default the one last published for this project. If
    there is none, or `url` is "new", it creates one.
    """
    if not is_logged_in():
        raise InputError(f"the dashboard needs a W&B login. {LOGIN_HELP} --dry_run needs none.")
    import wandb
    import wandb_workspaces.workspaces as ws

    path = cache_folder() / "dashboards.json"
    known = read_json(path, FORMAT).get("urls", {}) if path.exists() else {}
    try:
        entity = entity or wandb.Api().default_entity or ""
        workspace = wanted = build_workspace(entity, project)
        # Saving a workspace that was not loaded from its address makes another one.
        if (url := known.get(f"{entity}/{project}") if url is None else url) not in (None, "new"):
            workspace = ws.Workspace.from_url(url)
            workspace.sections, workspace.settings = wanted.sections, wanted.settings
            workspace.runset_settings = wanted.runset_settings
        address: str = workspace.save().url
    except Exception as error:
        hint = " If the workspace was deleted, pass --url new." if url else ""
        raise RunError(f"W&B did not take the dashboard: {error}.{hint}") from None
    write_json(path, {"format": FORMAT, "urls": known | {f"{entity}/{project}": address}})
    return address
