"""Times every command, from the shell and from Python, on a small and a ten times larger input.

It prints one table, in about five minutes. Each figure is one measurement on one thread. The C
kernels are compiled beforehand, no data is cached, and W&B is disabled unless a row says otherwise.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import torch
from made_up_runs import make_up
from measure import PDABENCH, ROOT, run, scratch

import pdabench
from pdabench.cli.main import COMMANDS
from pdabench.cli.main import main as run_in_this_process

DYCK, ARITHMETIC = "dyck", "chomsky/modular-arithmetic"
USERS_TASK = f"{ROOT}/benchmarks/marked_task.py:LastMarked"
USERS_LAYER = f"mixer:{ROOT}/benchmarks/plain_cells.py:GatedRecurrence"
FEW_STRINGS = {"data.train_size": 200, "data.val_size": 50, "data.test_size": 50}


class Call(NamedTuple):
    """A command's arguments, and the same work through the Python API if it has a counterpart."""

    arguments: list[Any]
    in_python: Callable[[], object] | None = None


class Row(NamedTuple):
    """`prepare(n)` makes an input of size n, and is not timed."""

    command: str
    description: str
    prepare: Callable[[int], Call]
    small: int
    trivial: int | None = None


def new_path(name: str = "out") -> Path:
    return Path(tempfile.mkdtemp()) / name


def flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--{key}={value}" for key, value in settings.items()]


def output_of(*arguments: object) -> str:
    """Run a command in this process, which spares its start, and return what it prints."""
    with redirect_stdout(StringIO()) as output:
        if status := run_in_this_process(list(map(str, arguments))):
            raise SystemExit(f"{arguments} failed with {status}")
    return output.getvalue()


@cache
def trained(language: str) -> Path:
    """Return a run of 300 steps with an LSTM, which all rows share."""
    settings = {"data.language": language, "data.batch_size": 64, "run_dir": str(new_path())}
    settings |= {"data.train_size": 6400, "data.val_size": 500, "data.test_size": 2000}
    settings |= {"model.lr": 0.03, "trainer.max_epochs": 3}
    if language == DYCK:
        settings["model.phases"] = ["oracle"]
    return pdabench.fit(settings).path


def fresh_run(language: str) -> Path:
    """Return a copy of a trained run, without the findings that earlier commands stored."""
    return shutil.copytree(trained(language), new_path())


def sizes(n: int) -> dict[str, int]:
    return {"data.train_size": n, "data.val_size": n // 10, "data.test_size": n // 5}


@cache
def exported(language: str, n: int) -> Path:
    """Return a folder that `generate` wrote, with n strings in each split."""
    folder, settings = new_path(), dict.fromkeys(FEW_STRINGS, n)
    output_of("generate", "--data.language", language, *flags(settings), "--out", folder)
    return folder


def fit(settings: Mapping[str, Any], n: int) -> Call:
    settings = {**settings, **sizes(n), "trainer.max_epochs": 1, "run_dir": str(new_path())}
    return Call(flags(settings), partial(pdabench.fit, settings))


def compare(n: int) -> Call:
    suite_path, out = new_path("suite.json"), new_path()
    languages = {
        f"length-{length}": {"data.language": USERS_TASK, "data.max_length": length}
        for length in range(20, 20 + 2 * n, 2)
    }
    suite = {"languages": languages, "steps": 10, "seeds": 1, "layers": [1], "rates": [0.01]}
    suite |= {"widen": False, "long": {"times": 2, "strings": 50}, "model.hidden_size": 32}
    suite_path.write_text(json.dumps(suite | FEW_STRINGS | {"data.batch_size": 20}))
    arguments = ["--suite", suite_path, "--backbones", USERS_LAYER, "--out", out]
    return Call(arguments, partial(pdabench.compare, suite_path, [USERS_LAYER], out=out))


def test(language: str, key: str, n: int) -> Call:
    folder, settings = fresh_run(language), {"data.test_size": 500, key: n}
    arguments = [folder, "--trust_code", *flags(settings)]
    return Call(arguments, lambda: pdabench.load(folder, trust_code=True).test(settings))


def probe(n: int) -> Call:
    folder = fresh_run(DYCK)
    return Call([folder, "--strings", n], lambda: pdabench.load(folder).probe(strings=n))


def falsify(language: str, limits: Mapping[str, int], n: int) -> Call:
    folder, options = fresh_run(language), dict[str, Any](limits, count=n)
    arguments = [folder, "--trust_code", *flags(options)]
    return Call(arguments, lambda: pdabench.load(folder, trust_code=True).falsify(**options))


def certify(n: int) -> Call:
    folder = fresh_run(DYCK)
    arguments = [folder, "--repair", "--steps", n]
    return Call(arguments, lambda: pdabench.load(folder).certify(repair=True, steps=n))


def predict(language: str, n: int) -> Call:
    return Call([trained(language), exported(language, n) / "test.jsonl", "--json"])


def score(language: str, n: int) -> Call:
    path = new_path("predictions.jsonl")
    path.write_text(output_of("predict", *predict(language, n).arguments))
    return Call([exported(language, n), path])


def annotate(n: int) -> Call:
    path, lines = new_path("strings.txt"), (exported(DYCK, 500) / "test.jsonl").read_text()
    strings = [" ".join(json.loads(line)["tokens"]) for line in lines.splitlines()]
    strings = [strings[number % len(strings)] for number in range(n)]
    path.write_text("\n".join(strings) + "\n")
    brackets, tops = "012", "Z012"
    moves = [("q", f"({b}", top, "q", [b, top]) for b in brackets for top in tops]
    pda = pdabench.PDA([*moves, *(("q", f"){b}", b, "q", []) for b in brackets)], "q", ["q"])
    return Call([path, "--json"], lambda: [pda.annotate(string) for string in strings])


def inspect(language: str, n: int) -> Call:
    return Call(["--data.language", language, "--data.max_length", n])


def generate(language: str, n: int) -> Call:
    return Call(flags(sizes(n) | {"data.language": language, "out": new_path()}))


def sweep(n: int) -> Call:
    path, out = new_path("sweep.json"), new_path()
    parameters: dict[str, object] = {"seed": {"values": list(range(n))}}
    parameters |= {key: {"value": size} for key, size in FEW_STRINGS.items()}
    parameters |= {"trainer.max_epochs": {"value": 1}}
    path.write_text(json.dumps({"method": "grid", "parameters": parameters}))
    return Call([path, "--out", out], partial(pdabench.sweep, path, out=out))


def report(n: int) -> Call:
    runs, page = new_path(), new_path("report.html")
    for number in range(n):
        settings = {"model.hidden_size": 41 + number // 5, "seed": number % 5}
        make_up(trained(DYCK), runs / str(number), settings, 0.5 + number % 7 / 14)
    return Call([runs, "--out", page], partial(pdabench.report, runs, out=page))


def reproduce(n: int) -> Call:
    settings = dict.fromkeys(FEW_STRINGS, n) | {"trainer.max_epochs": 1, "out": new_path()}
    return Call(["tsne", "--seed=0", "--model.lr=0.01", *flags(settings)])


STREAMED = {"data.stream": True, "data.language": ARITHMETIC}
LOGGED = {"wandb.mode": "offline", "data.language": USERS_TASK}
# By default a search ends soon after its first mistake, and its time would not grow with n.
MANY, SHORT = {"most": 10_000}, {"max_length": 8}
ROWS = [
    Row("fit", "Dyck, one epoch of n strings", partial(fit, {}), 2000, 20),
    Row("fit", "modular arithmetic, n streamed examples", partial(fit, STREAMED), 3000),
    Row("fit", "a user's task, n examples, W&B offline", partial(fit, LOGGED), 2000),
    Row("compare", "a user's layer, 10 steps on each of n users' tasks", compare, 1),
    Row("test", "Dyck, n strings", partial(test, DYCK, "data.test_size"), 2000, 10),
    Row("test", "a user's task, to length n", partial(test, USERS_TASK, "data.max_length"), 100),
    Row("probe", "Dyck, n strings", probe, 200),
    Row("falsify", "Dyck, n prefixes, `--most 10000`", partial(falsify, DYCK, MANY), 10_000, 100),
    Row("falsify", "a user's task, n symbols", partial(falsify, USERS_TASK, SHORT), 40_000),
    Row("certify", "Dyck, n steps of `--repair`", certify, 10, 1),
    Row("predict", "Dyck, n strings and n rejected", partial(predict, DYCK), 500, 5),
    Row("predict", "modular arithmetic, n examples", partial(predict, ARITHMETIC), 1000),
    Row("score", "Dyck, n strings and n rejected", partial(score, DYCK), 500, 5),
    Row("score", "modular arithmetic, n examples", partial(score, ARITHMETIC), 1000),
    Row("annotate", "Dyck, n strings", annotate, 500, 1),
    Row("inspect", "Dyck, to length n", partial(inspect, DYCK), 100, 4),
    Row("inspect", "a user's task, to length n", partial(inspect, USERS_TASK), 100),
    Row("generate", "Dyck, n training strings", partial(generate, DYCK), 5000, 10),
    Row("generate", "modular arithmetic, n examples", partial(generate, ARITHMETIC), 5000),
    Row("sweep", "n trials of one step a phase", sweep, 1),
    Row("report", "n runs, five seeds a setting", report, 10, 1),
    Row("reproduce", "`tsne`: 4 runs, one epoch of n strings", reproduce, 50),
]


def prepared(row: Row, n: int) -> Call:
    with redirect_stderr(StringIO()):
        call = row.prepare(n)
    shutil.rmtree(Path(os.environ["PDABENCH_CACHE"]) / "splits", ignore_errors=True)
    return call


def shell_seconds(arguments: list[Any], counts_cpu: bool) -> float:
    measured = run([*PDABENCH, *arguments], keep_output=False)
    return measured.cpu_seconds if counts_cpu else measured.seconds


def python_seconds(work: Callable[[], object], counts_cpu: bool) -> float:
    clock = (lambda: sum(os.times()[:4])) if counts_cpu else time.perf_counter
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        start = clock()
        work()
        return clock() - start


def times_of(row: Row, counts_cpu: bool) -> Iterator[float | None]:
    """Yield the shell's three times and Python's two. One that does not apply is None."""
    for n in (row.trivial, row.small, 10 * row.small):
        if n is None:
            yield None
        else:
            call = prepared(row, n)
            yield shell_seconds([row.command, *call.arguments], counts_cpu)
    for n in (row.small, 10 * row.small):
        work = prepared(row, n).in_python if call.in_python else None
        yield python_seconds(work, counts_cpu) if work else None


def print_row(command: str, description: str, times: list[float | None]) -> None:
    cells = ("" if seconds is None else f"{seconds:.2f}" for seconds in times)
    print(f"| `{command}` | {description} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    os.environ.update(WANDB_MODE="disabled", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    print(f"{'CPU seconds' if options.cpu else 'Seconds'}, from the shell unless it says Python\n")
    print("| command | input | `--help` | trivial input | n | 10 n | Python, n | Python, 10 n |")
    print("|---|---|---|---|---|---|---|---|")
    with scratch() as folder:
        tempfile.tempdir = str(folder)
        with redirect_stderr(StringIO()):
            # These compile the kernels, and import most of what the Python API needs.
            pdabench.report(trained(DYCK), out=new_path("report.html"))
        for command in options.commands:
            start: float | None = shell_seconds([command, "--help"], options.cpu)
            rows = [row for row in ROWS if row.command == command]
            for row in rows:
                description = f"{row.description}; n = {row.small:,}"
                print_row(command, description, [start, *times_of(row, options.cpu)])
                start = None
            if not rows:
                print_row(command, "its start only", [start, *[None] * 5])


if __name__ == "__main__":
    main()
