"""A run's identity, which takes in the files and the code that it names and how they are read."""

import warnings
from contextlib import suppress

from pdabench.config.identity import CORRECTIONS, digest, identity_of
from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.resolve import validate
from pdabench.config.schema import Config
from pdabench.config.user_class import UserClass
from pdabench.data.cache import file_contents
from pdabench.errors import InputError
from pdabench.reading import VERSION, Reading
from pdabench.training.run_folder import Record, RunFolder

WEAK_BASELINE = (
    "The stored baseline for recognition looks at symbol counts alone, and may be too low. "
    "`pdabench test` gives the best of all rules."
)

_readings: dict[str, Reading] = {}


def identify(config: Config) -> Settings:
    contents: Settings = file_contents(config.data, config.task)
    if contents and config.data.reader_version == VERSION:
        contents[CORRECTIONS] = sorted(_reading_of(config, contents).faults) or None
    if own := UserClass.named(config.model.backbone):
        contents["model.backbone"] = own.identity()
    return identity_of(config, contents)


def _reading_of(config: Config, contents: Settings) -> Reading:
    """Read once for all of a sweep's seeds and models. No class of the user's is imported."""
    from pdabench.tasks.registry import task_of

    settings = settings_of(config)
    others = [k for k in settings if k.startswith(("model.", "trainer.", "wandb.", "run_dir"))]
    settings |= {key: DEFAULTS[key] for key in others if key != "model.phases"}
    if (key := digest([settings | {"seed": 0}, contents])) not in _readings:
        task = task_of(validate(settings))
        task.read_files()
        _readings[key] = task.reading
    return _readings[key]


def misreading_note(folder: RunFolder) -> str:
    """What an older reader got wrong of a run's files. Empty, too, if they are gone or changed."""
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        config, identity = folder.config(), folder.record()["identity"]
        if config.data.reader_version == VERSION:
            return ""
        if config.data.file and (copy := folder.language_copy(config.data.file)).is_file():
            config = validate(settings_of(config) | {"data.file": str(copy)})
        contents = file_contents(config.data, config.task)
        if contents and contents.items() <= identity.items():
            return _reading_of(config, contents).note()
    return ""


def later_notes(folder: RunFolder, result: Record) -> list[str]:
    """What has come to light about a result since it was stored."""
    notes = [misreading_note(folder)]
    if "classification_accuracy" in result["baseline"] and "recognition_baseline" not in result:
        notes.append(WEAK_BASELINE)
    return [note for note in notes if note and note not in result["notes"]]
