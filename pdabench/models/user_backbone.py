"""Refuses a backbone that was not written for pdabench, unless it passes the checks.

`checks.py` and `repeatability.py` find the faults, on the `Hardware` where the class runs. This
module raises them, at four moments. The tests try the built-in backbones in the same way.

- As the model is built: `check_contract`, for shapes, gradients, leaks and reloading.
- Once the strings' length is known: `check_long_inputs`, for leaks that begin late.
- Before training: `check_repeatability`, for the seed, and for reloading after long strings.
- At each validation: `check_trained_user_backbone`, for state that training has brought out.

The first three take `make`, which builds the backbone. Each has a counterpart named
`check_user_backbone…`, which takes a config and passes over the built-in backbones.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import torch
from torch import nn

from pdabench.config.backbones import hf_type
from pdabench.config.sections import ModelConfig
from pdabench.config.user_class import short_name
from pdabench.errors import InputError, Notes
from pdabench.models.budget import LARGEST_GAP
from pdabench.models.building import backbone_maker, has_users_code
from pdabench.models.checks import (
    LONG_INPUT,
    Checked,
    ContractChecks,
    fault_after_training,
    fault_on_long_inputs,
    hardware_for,
)
from pdabench.models.conventions import marked_options
from pdabench.models.hardware import Hardware, candidates, training_on
from pdabench.models.mixers import AdapterBlock, longest_padding, width_notes
from pdabench.models.repeatability import (
    Maker,
    fault_in_a_copy_of,
    fault_in_initialising,
    fault_in_reloading,
    fault_in_seeding,
)
from pdabench.util.wording import first_few, listed


def check_contract(make: Maker, input_size: int, hidden_size: int) -> Checked:
    """Raise `InputError` for a backbone's first fault, if any. The random state is preserved."""
    # If it runs on no device, the checks may still give a clearer cause than that error.
    hardware = Hardware(candidates()[-1].device)
    with suppress(InputError):
        hardware = hardware_for(make, input_size)
        hardware = hardware_for(make, input_size, [LONG_INPUT])
    with hardware.seeded(), torch.enable_grad():
        checks = ContractChecks(make, hardware, input_size, hidden_size)
        if fault := next(checks.faults(), ""):
            # Uninitialised weights can show as any other fault.
            _refuse(fault_in_initialising(make, hardware) or fault, make, hardware)
        is_padded = longest_padding(checks.backbone) > 0
        return Checked(hardware, checks.auxiliary, checks.python_loop(), is_padded)


def check_long_inputs(make: Maker, hardware: Hardware, input_size: int, length: int) -> None:
    """Refuse a backbone that should be causal and, within `length` steps, reads a later input."""
    _refuse(fault_on_long_inputs(make, hardware, input_size, length), make, hardware)


def check_repeatability(make: Maker, hardware: Hardware, input_size: int, length: int) -> None:
    """Refuse a backbone that is not reproducible from a seed or from its checkpoint.

    `length` is that of the longest string in the run.
    """
    fault = fault_in_reloading(make, hardware, input_size, max(length, LONG_INPUT))
    _refuse(fault or fault_in_seeding(make, hardware), make, hardware)


def _refuse(fault: str, make: Maker, hardware: Hardware) -> None:
    """Raise the fault, if there is one, under the name of the backbone's mixers or its class."""
    if not fault:
        return
    with hardware.seeded():
        backbone = make()
    blocks = (module for module in backbone.modules() if isinstance(module, AdapterBlock))
    mixers = dict.fromkeys(type(block.mixer).__name__ for block in blocks)
    raise InputError(f"model.backbone: {'+'.join(mixers) or type(backbone).__name__} {fault}")


def check_user_backbone(config: ModelConfig, input_size: int, width: int) -> Checked:
    """Refuse a class that breaks the contract, and say so if only the width is at fault."""
    if not (has_users_code(config) or hf_type(config.backbone)):
        return Checked()
    make = backbone_maker(config)
    try:
        return check_contract(partial(make, input_size, width), input_size, width)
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
    """Return whether a user's class runs at a width. Some fail only in `forward`."""
    try:
        if has_users_code(config):
            hardware_for(partial(backbone_maker(config), input_size, width), input_size)
    except InputError:
        return False
    return True


def half_needed_at(
    length: int, config: ModelConfig, device: torch.device, input_size: int, width: int
) -> torch.dtype | None:
    """Return the half precision of a user's class that runs on `length` steps in no other."""
    if has_users_code(config):
        make = partial(backbone_maker(config), input_size, width)
        with suppress(InputError), training_on(device):
            return hardware_for(make, input_size, [length]).half
    return None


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
    """Refuse a user's class that is not reproducible from a seed or from its checkpoint."""
    if has_users_code(config):
        make = partial(backbone_maker(config), input_size, width)
        check_repeatability(make, hardware, input_size, length)


def check_trained_user_backbone(
    backbone: nn.Module, config: ModelConfig, hardware: Hardware, input_size: int, width: int
) -> None:
    """Refuse a user's class once training has given it a leak, or state that is not saved."""
    make = partial(backbone_maker(config), input_size, width)
    for find_fault in (fault_in_a_copy_of, fault_after_training):
        if fault := find_fault(backbone, make, hardware, input_size):
            raise InputError(f"model.backbone: {short_name(config.backbone)} {fault}")


def notes_on_precision(hardware: Hardware) -> Notes:
    """Return a note if the user's layers compute in half precision."""
    note = (
        "The class does not run in float32 at every length, so it computes in "
        f"{hardware.half_name}, under autocast."
    )
    return {"half_precision": note} if hardware.half else {}


def notes_on_conventions(model: nn.Module, checked: Checked) -> Notes:
    """Return notes on the model's precision, auxiliary losses, optimizer tags and mixer width."""
    notes = notes_on_precision(checked.hardware)
    if checked.is_padded:
        notes["padding"] = (
            "The mixer does not take every length, so its inputs are padded on the right."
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
    """List the auxiliary losses by their classes, without the paths of their modules."""
    distinct = list(dict.fromkeys(name.partition(" in ")[0] for name in names))
    return listed(distinct) if distinct else ""
