"""The settings with which a stored run opens on this machine, from its own copies of its files."""

import os

from pdabench.config.identity import affects_result
from pdabench.config.keys import DEFAULTS, Settings, flatten, settings_of
from pdabench.config.user_class import classes_in
from pdabench.errors import warn
from pdabench.runs.copies import classes_to_open, kept_language
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations import settings_for_its_mixers, settings_for_its_weights
from pdabench.runs.trust import check_run
from pdabench.user_code.code import code_of


def stored_settings(folder: RunFolder, trust_code: bool) -> Settings:
    """Return a run's settings. One that names code is refused unless it is trusted."""
    config, record = folder.config(), folder.record()
    check_run(folder, config, trust_code)
    stored = settings_of(config) | classes_to_open(folder, config)
    for named in set(classes_in(config.model.backbone)) & {*classes_in(stored["model.backbone"])}:
        code, recorded = (
            code_of(named, config.model.arguments, is_earlier=not record["code"]),
            record["identity"]["model.backbone"],
        )
        if code.identity not in recorded and code.exact_identity not in recorded:
            warn(f"{named} has changed since this run trained, and the run has no copy of it")
    if config.model.pretrained:
        stored |= settings_for_its_weights(record["format"])
    stored |= flatten(
        settings_for_its_mixers(config.model.model_dump(exclude_unset=True)), "model."
    )
    # The devices are those of this machine and this command, not those that trained the run.
    stored |= {key: DEFAULTS[key] for key in stored if not affects_result(key)}
    if stored["data.file"]:
        stored["data.file"] = kept_language(folder, stored["data.file"])
    if stored["data.path"]:
        stored["data.path"] = os.path.abspath(stored["data.path"])
    return stored
