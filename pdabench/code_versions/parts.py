"""Divides pdabench's code into the parts that results depend on, and takes a digest of each."""

import ast
import hashlib
from collections.abc import Iterable
from itertools import chain

from pdabench.code_versions.syntax import Definition, canonical, statements_behind, text_of
from pdabench.config.backbones import BACKBONES, MIXERS, hf_type, mixers_in
from pdabench.config.registry import TASKS
from pdabench.config.schema import Config
from pdabench.config.task import Task
from pdabench.sources import Sources

TRAINING, SELECTION, FALSIFY, PROBES = "training", "selection", "falsify", "probes"
_USERS_CLASS, _HUGGING_FACE = "block around a user's class", "backbone hf"
_PUBLISHED_TRANSFORMER, _ATTENTION = "published transformer", "mixer attention"

# Every file belongs to `training` unless it is listed here, so that a new one is never overlooked.
# A path stands for all that begin with it.
_FILES_OF = {
    SELECTION: (
        *("analysis/selection", "analysis/convergence", "analysis/settling", "analysis/lengths"),
        *("experiments/search", "experiments/cell_plan", "experiments/cell_runs"),
    ),
    FALSIFY: ("falsifying/", "runs/counterexamples"),
    PROBES: ("probing/", "runs/probing", "models/tracing"),
}
_NO_EFFECT_ON_RESULTS = (
    # They present results, store them, or decide what to run.
    *("cli/", "api/", "pages/", "analysis/", "experiments/", "execution/", "runs/", "user_code/"),
    *("code_versions/", "sources", "provenance", "version", "errors", "wording", "storage"),
    *("__", "metrics", "testing", "interrupts", "start_up", "waiting"),
    *("training/dashboard", "training/display", "training/tracking", "training/heartbeat"),
    *("training/launcher", "training/reuse", "training/stored_scores", "training/predict"),
    # They turn what the user wrote into settings, and those are in a run's identity.
    *("config/sections", "config/fields", "config/keys", "config/resolve", "config/protocols"),
    *("config/identity", "config/unstated", "config/shipped", "config/sources"),
    *("config/backbones", "config/registry", "config/user_class"),
)
_KERNELS, _BACKBONES = "models/kernels/", "models/backbones/"
_KERNEL_OF_OPERATION = {
    **{name: name for name in ("attention", "lstm", "gru", "stack_rnn", "superposition")},
    **{name: name for name in ("scalar_memory", "matrix_memory")},
    "rnn": "stack_rnn",
}
_BLOCKS = ("residual:RecurrentMixerNetwork", "residual:SteppedBlock")


def parts_that_train(config: Config) -> list[str]:
    """Name the parts that train and test a run."""
    parts = [TRAINING]
    if is_built_in(config.definition) and not config.definition.has_language:
        parts.append(f"task {config.task}")
    if config.model.transformer == "published":
        parts.append(_PUBLISHED_TRANSFORMER)
    if config.model.pretrained:
        return [*parts, _HUGGING_FACE]
    return parts + parts_of_backbone(config.model.backbone)


def parts_of_backbone(backbone: str) -> list[str]:
    """Name the parts that make up a backbone. A hybrid has several."""
    parts = []
    for name in mixers_in(backbone) or [backbone]:
        if hf_type(name):
            parts.append(_HUGGING_FACE)
        elif ":" in name:
            parts.append(_USERS_CLASS)
        else:
            parts.append(_ATTENTION if name == "attention" else f"backbone {name}")
    return list(dict.fromkeys(parts))


def is_built_in(task: Task) -> bool:
    return type(task).__module__.startswith("pdabench.")


def digests_of(sources: Sources) -> dict[str, str]:
    """Return a digest of each part, which comments, docstrings and layout do not change."""
    files = {
        part: [path for path in sources if path.startswith(prefixes)]
        for part, prefixes in _FILES_OF.items()
    }
    files[TRAINING] = list(filter(_is_shared, sources))
    texts = {
        part: [text_of(path, sources[path]) for path in paths] for part, paths in files.items()
    }
    for part, roots in _roots_of_other_parts(sources).items():
        statements = statements_behind(roots, sources, _is_of_a_backbone_or_task)
        kernels = (text_of(path, sources.get(path, b"")) for path in _kernels_of(statements))
        texts[part] = [*(root.name for root in roots), *map(canonical, statements), *kernels]
    return {
        part: hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
        for part, lines in texts.items()
    }


def _is_shared(path: str) -> bool:
    elsewhere = (*_NO_EFFECT_ON_RESULTS, *chain(*_FILES_OF.values()))
    kernels = tuple(f"{_KERNELS}{name}.c" for name in _KERNEL_OF_OPERATION.values())
    return not (path.startswith(elsewhere + kernels) or _is_of_a_backbone_or_task(path))


def _is_of_a_backbone_or_task(path: str) -> bool:
    is_in_a_tasks_folder = path.startswith("tasks/") and path.count("/") > 1
    return path.startswith(_BACKBONES) or (
        is_in_a_tasks_folder and not path.startswith("tasks/oracle/")
    )


def _roots_of_other_parts(sources: Sources) -> dict[str, list[Definition]]:
    """Return the definitions that make up each backbone and task, with whatever they use."""
    classes = {
        f"backbone {name}": [place, *(_BLOCKS if name in MIXERS else ())]
        for name, place in BACKBONES.items()
    } | {
        _ATTENTION: ["transformer:RotaryAttention", *_BLOCKS],
        _USERS_CLASS: ["residual:MixerNetwork", "recurrent:without_autocast"],
        _HUGGING_FACE: ["hugging_face:*"],
        _PUBLISHED_TRANSFORMER: ["published_transformer:*"],
    }
    roots = {part: list(map(_backbone_definition, places)) for part, places in classes.items()}
    for name, task in TASKS.items():
        if is_built_in(task) and not task.has_language:
            folder = "/".join(type(task).__module__.split(".")[1:-1]) + "/"
            roots[f"task {name}"] = [Definition(p) for p in sources if p.startswith(folder)]
    return roots


def _backbone_definition(place: str) -> Definition:
    module, _, name = place.partition(":")
    return Definition(f"{_BACKBONES}{module.replace('.', '/')}.py", name)


def _kernels_of(statements: Iterable[ast.stmt]) -> list[str]:
    """Return the C files of the operations that the statements write into a `Program`."""
    operations = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("program"), "torch_layer"), [ast.Constant(kind), *_]
            ):
                operations.add(kind)
            case ast.Attribute(ast.Name("program"), operation):
                operations.add(operation)
    kernels = {kernel for name, kernel in _KERNEL_OF_OPERATION.items() if name in operations}
    return [f"{_KERNELS}{kernel}.c" for kernel in sorted(kernels)]
