"""Tries a backbone that is not pdabench's before it trains. The tests try the built-in ones."""

from collections.abc import Iterable
from functools import partial

from torch import nn

from pdabench.config.backbones import hf_type
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import short_name
from pdabench.errors import InputError, Notes
from pdabench.models.budget import LARGEST_GAP
from pdabench.models.building import backbone_maker, has_users_code
from pdabench.models.checks import (
    Checked,
    check,
    check_before_training,
    check_long_inputs,
    hardware_for,
)
from pdabench.models.conventions import marked_options
from pdabench.models.hardware import Hardware
from pdabench.models.mixers import width_notes
from pdabench.models.repeatability import fault_in_a_copy_of
from pdabench.util.wording import first_few, listed


def check_user_backbone(config: ModelConfig, input_size: int, width: int) -> Checked:
    """Refuse a class that breaks the contract, and say so if only the width is at fault."""
    if not (has_users_code(config) or hf_type(config.backbone)):
        return Checked()
    make = backbone_maker(config)
    try:
        return check(partial(make, input_size, width), input_size, width)
    except InputError as error:
        if runs_at(config, input_size, width):
            raise
        wider = range(width + 1, width + LARGEST_GAP)
        if other := next((w for w in wider if runs_at(config, input_size, w)), None):
            raise InputError(
                f"{str(error).rstrip('.')}. It runs at width {other}, but not at {width}: set "
                "model.hidden_size, or let model.parameters find a width."
            ) from error
        raise


def runs_at(config: ModelConfig, input_size: int, width: int) -> bool:
    """Return whether a user's class runs at a width. Some refuse one only in `forward`."""
    try:
        if has_users_code(config):
            hardware_for(partial(backbone_maker(config), input_size, width), input_size)
    except InputError:
        return False
    return True


def check_user_backbone_at(
    length: int, config: ModelConfig, hardware: Hardware, input_size: int, width: int
) -> None:
    """Refuse a user's class that should be causal, and is not on inputs of `length` steps."""
    if has_users_code(config):
        make = partial(backbone_maker(config), input_size, width)
        check_long_inputs(make, hardware, input_size, length)


def check_user_backbone_repeats(
    length: int, config: ModelConfig, hardware: Hardware, input_size: int, width: int
) -> None:
    """Refuse a user's class whose run would not repeat, or would not open again."""
    if has_users_code(config):
        make = partial(backbone_maker(config), input_size, width)
        check_before_training(make, hardware, input_size, length)


def check_trained_user_backbone(
    backbone: nn.Module, config: ModelConfig, hardware: Hardware, input_size: int, width: int
) -> None:
    """Refuse a user's class once training has given it state that its checkpoint would lose."""
    make = partial(backbone_maker(config), input_size, width)
    if fault := fault_in_a_copy_of(backbone, make, hardware, input_size):
        raise InputError(f"model.backbone: {short_name(config.backbone)} {fault}")


def notes_on_conventions(model: nn.Module, checked: Checked) -> Notes:
    """Say which precision, auxiliary losses and marked parameters a run found."""
    notes = {}
    if half := checked.hardware.half:
        notes["half_precision"] = (
            f"The class does not run in float32 at every length, so it computes in "
            f"{str(half).removeprefix('torch.')}, under autocast."
        )
    if added := _sources(name for name, learns in checked.auxiliary.items() if learns):
        notes["auxiliary_loss"] = f"The training loss includes the auxiliary loss of {added}."
    if constant := _sources(name for name, learns in checked.auxiliary.items() if not learns):
        notes["constant_loss"] = f"The auxiliary loss of {constant} has no gradient, so no effect."
    marked: dict[str, dict[str, None]] = {}
    for name, parameter in model.named_parameters():
        if options := marked_options(name, parameter):
            asked = " and ".join(f"{key} {value}" for key, value in sorted(options.items()))
            marked.setdefault(asked, {})[name.rpartition(".")[2]] = None
    if marked:
        groups = (f"{asked} for {first_few([*names])}" for asked, names in marked.items())
        notes["marked_parameters"] = (
            f"Marked parameters get their own settings: {'; '.join(groups)}."
        )
    return notes | width_notes(model)


def _sources(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(name.partition(" in ")[0] for name in names))
    return listed(distinct) if distinct else ""
