"""Divides pdabench's code into the parts that results depend on, and takes a digest of each.

A digest is taken of the syntax tree, so comments, docstrings and layout do not change it.
"""

import ast
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from pdabench.config.backbones import BACKBONES, MIXERS, NATIVE_MIXERS, hf_type, mixers_in
from pdabench.config.registry import TASKS
from pdabench.config.schema import Config
from pdabench.config.task import Task
from pdabench.version import Sources

TRAINING, SELECTION, FALSIFY, PROBES = "training", "selection", "falsify", "probes"
CERTIFY = "certify"
_USERS_CLASS, _HUGGING_FACE = "block around a user's class", "backbone hf"
_PUBLISHED_TRANSFORMER, _ATTENTION = "published transformer", "mixer attention"

# These tables list files, without their suffix, and whole folders. Any file that is in neither
# belongs to `training`, so that a new one is never overlooked.
FILES_OF = {
    TRAINING: ("runs/run_data",),
    SELECTION: (
        *("analysis/selection", "analysis/convergence", "analysis/lengths", "analysis/positions"),
        *("experiments/search", "experiments/cell_plan", "experiments/cell_runs"),
    ),
    FALSIFY: ("interpret/falsifying", "runs/counterexamples"),
    CERTIFY: ("interpret/certifying", "runs/certificates"),
    PROBES: ("interpret/probing", "runs/probing", "models/tracing"),
}
NO_EFFECT_ON_RESULTS = (
    # They present results, store them, or decide what to run.
    *("cli", "api", "pages", "analysis", "experiments", "runs", "user_code"),
    *("__init__", "__main__", "version", "errors", "testing"),
    *("util/provenance", "util/wording", "util/storage", "util/process"),
    *("training/dashboard", "training/display", "training/tracking"),
    *("training/reuse", "training/stored_scores"),
    # They turn what the user wrote into settings, and those are in a run's identity.
    *("config/sections", "config/keys", "config/resolve", "config/protocols"),
    *("config/identity", "config/unstated", "config/shipped"),
    *("config/backbones", "config/registry", "config/user_class"),
)
_KERNELS, _BACKBONES, _OTHER_TASKS = "kernels/", "models/backbones/", "beyond_rnn/"
_TRANSLATIONS = "kernels/translations.py"
_KERNEL_OF_OPERATION = {
    **{name: name for name in ("attention", "lstm", "gru", "stack_rnn", "superposition")},
    **{name: name for name in ("scalar_memory", "matrix_memory", "scan")},
    "rnn": "stack_rnn",
}
_AROUND_NATIVE_MIXERS = ("residual:RecurrentMixerNetwork", "residual:SteppedBlock")
_AROUND_OTHER_MIXERS = ("residual:MixerNetwork", "recurrent:without_autocast")

_C_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
WHOLE_FILE = "*"


class Definition(NamedTuple):
    """A top-level name of one of the package's files."""

    path: str
    name: str = WHOLE_FILE


def parts_that_train(config: Config) -> list[str]:
    """Return the names of the code parts that a run's training and testing depend on."""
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
    """Return whether a task is defined inside pdabench."""
    return type(task).__module__.startswith("pdabench.")


def digests_of(sources: Sources) -> dict[str, str]:
    """Return a digest of each part, which comments, docstrings and layout do not change."""
    files = {
        part: [path for path in sources if is_among(path, places)]
        for part, places in FILES_OF.items()
    }
    files[TRAINING] += filter(_is_shared, sources)
    texts = {
        part: [text_of(path, sources[path]) for path in paths] for part, paths in files.items()
    }
    for part, roots in _roots_of_other_parts(sources).items():
        statements = statements_behind(roots, sources, _is_of_a_backbone_or_task)
        statements += _translations_of(statements, sources)
        kernels = (text_of(path, sources.get(path, b"")) for path in _kernels_of(statements))
        texts[part] = [*(root.name for root in roots), *map(canonical, statements), *kernels]
    return {
        part: hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
        for part, lines in texts.items()
    }


def is_among(path: str, places: Iterable[str]) -> bool:
    """Return whether a file is one of these, or lies in one of these folders."""
    return any(path.startswith((f"{place}.", f"{place}/")) for place in places)


def _is_shared(path: str) -> bool:
    """Return whether a file belongs to `training` because no other part or table claims it."""
    kernels = (_KERNELS + name for name in _KERNEL_OF_OPERATION.values())
    elsewhere = chain(NO_EFFECT_ON_RESULTS, *FILES_OF.values(), kernels)
    return not (is_among(path, elsewhere) or _is_of_a_backbone_or_task(path))


def _is_of_a_backbone_or_task(path: str) -> bool:
    return path.startswith((_BACKBONES, _OTHER_TASKS, _TRANSLATIONS))


def _roots_of_other_parts(sources: Sources) -> dict[str, list[Definition]]:
    """Return each backbone's and task's root definitions, from which dependencies are traced."""
    classes = {f"backbone {name}": [place] for name, place in BACKBONES.items()}
    for name, place in MIXERS.items():
        blocks = _AROUND_NATIVE_MIXERS if name in NATIVE_MIXERS else _AROUND_OTHER_MIXERS
        classes[_ATTENTION if name == "attention" else f"backbone {name}"] = [place, *blocks]
    classes |= {
        _USERS_CLASS: [*_AROUND_OTHER_MIXERS],
        _HUGGING_FACE: ["hugging_face:*"],
        _PUBLISHED_TRANSFORMER: ["paper_transformer:PublishedDecoder"],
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


def _translations_of(statements: Iterable[ast.stmt], sources: Sources) -> list[ast.stmt]:
    """Return the statements that translate these statements' classes for the C kernel."""
    classes = (statement.name for statement in statements if isinstance(statement, ast.ClassDef))
    roots = [Definition(_TRANSLATIONS, f"{name}Translation") for name in classes]
    return statements_behind(roots, sources, _is_of_a_backbone_or_task)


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


def text_of(path: str, content: bytes) -> str:
    """Return a Python or C file as normalized text, without comments, docstrings or layout."""
    if path.endswith(".py"):
        return canonical(parsed(content))
    return " ".join(_C_COMMENT.sub(" ", content.decode()).split())


@cache
def parsed(content: bytes) -> ast.Module:
    """Return a file's syntax tree, which is empty if the file does not parse."""
    try:
        return ast.parse(content)
    except SyntaxError:
        # A syntax error in an unfinished backbone must not block runs that use other backbones.
        return ast.Module([], [])


def canonical(node: object) -> str:
    """Write a syntax tree as text. Unlike `ast.dump`, this is the same in every Python."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(canonical, node)))}]"
    if _is_docstring(node):
        return ""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    # A later Python has further fields, which are empty in code that an earlier one can read.
    filled = (f"{name}={canonical(v)}" for name, v in fields.items() if v not in (None, []))
    return f"{type(node).__name__}({','.join(filled)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def statements_behind(
    roots: Iterable[Definition], sources: Sources, is_followed: Callable[[str], bool]
) -> list[ast.stmt]:
    """Return the top-level statements that define the `roots` and their transitive dependencies.

    An import is followed into another file of the package if that file `is_followed`.
    """
    pending, seen = list(roots), set[Definition]()
    used: dict[tuple[str, int], ast.stmt] = {}
    while pending:
        if (definition := pending.pop()) in seen:
            continue
        seen.add(definition)
        path, name = definition
        for number, statement in enumerate(_statements_in(sources.get(path, b""))):
            names = _names_bound_by(statement)
            # A statement that binds no name is there for its effect, which may be on anything.
            if (path, number) in used or (names and name not in {*names, WHOLE_FILE}):
                continue
            used[path, number] = statement
            for dependency in _used_by(statement, path, sources):
                if dependency.path == path or is_followed(dependency.path):
                    pending.append(dependency)
    return [used[place] for place in sorted(used)]


@cache
def _statements_in(content: bytes) -> list[ast.stmt]:
    """Return a file's top-level statements, with one import for each imported name."""
    statements: list[ast.stmt] = []
    for statement in parsed(content).body:
        if isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            statements += [ast.ImportFrom(module, [alias], level) for alias in statement.names]
        elif not _is_docstring(statement):
            statements.append(statement)
    return statements


@cache
def _names_bound_by(statement: ast.stmt) -> set[str]:
    """Return the top-level names that a statement defines or imports."""
    match statement:
        case ast.ClassDef(name) | ast.FunctionDef(name):
            return {name}
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases} - {"*"}
        case ast.Assign() | ast.AnnAssign():
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            return {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return set()


def _used_by(statement: ast.stmt, path: str, sources: Sources) -> Iterator[Definition]:
    """Yield the definitions that a statement in the file at `path` names or imports."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(name):
                yield Definition(path, name)
            case ast.Import(aliases):
                yield from (Definition(_path_of(alias.name)) for alias in aliases)
            case ast.ImportFrom(module, aliases, level):
                above = ["pdabench", *PurePosixPath(path).parts[:-level]] if level else []
                module = ".".join(filter(None, [*above, module]))
                for alias in aliases:
                    if (submodule := _path_of(f"{module}.{alias.name}")) in sources:
                        yield Definition(submodule)
                    else:
                        yield Definition(_path_of(module), alias.name)


def _path_of(module: str) -> str:
    """Return a module's path within the package, or "" for another package's."""
    package, _, inner = module.partition(".")
    return f"{inner.replace('.', '/')}.py" if package == "pdabench" else ""
