"""Runs trials one after another in a process of its own. It imports torch once it is set up."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from multiprocessing.connection import Connection, wait

from pdabench import interrupts
from pdabench.config.identity import default_run_name
from pdabench.errors import InputError, PdabenchWarning, RunError
from pdabench.runs.identity import identify
from pdabench.start_up import heavy_imports
from pdabench.sweep.trials import Trial

FILE_CHANGED = "a file that it names has changed since the sweep began"
TEST_FAILED = "The test on other data failed"


def run_trial(trial: Trial) -> tuple[str, list[str]]:
    """Return the cause of a failure, or an empty one; and the warnings for the user."""
    with heavy_imports():
        from pdabench.training.evaluate import evaluate
        from pdabench.training.fit import fit

    config, stage = trial.config, ""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PdabenchWarning)
        try:
            if default_run_name(config, identify(config)) != trial.folder.path.name:
                raise InputError(FILE_CHANGED)
            fit(config)
            stage = f"{TEST_FAILED}: "
            for settings in trial.tests:
                evaluate(trial.folder, settings, None)
            cause = ""
        except (InputError, RunError) as error:
            cause = stage + str(error)
        except Exception as error:
            traceback.print_exc()
            cause = stage + traceback.format_exception_only(error)[0].strip()
    print(cause or "finished", file=sys.stderr, flush=True)
    return cause, [str(w.message) for w in caught if issubclass(w.category, PdabenchWarning)]


def serve(connection: Connection, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    interrupts.install()
    # Ctrl-C reaches the whole process group, and the sweep passes it on as SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        trial: Trial | None
        while (trial := connection.recv()) is not None:
            with trial.log_path.open("a") as log:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(log.fileno(), stream.fileno())
            connection.send(run_trial(trial))
    except (interrupts.Interrupted, EOFError):
        sys.exit(128 + signal.SIGTERM)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(128 + signal.SIGTERM)
