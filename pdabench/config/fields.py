"""What config keys are made of."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Integer = Annotated[int, BeforeValidator(_no_boolean)]
Number = Annotated[float, BeforeValidator(_no_boolean)]


def _distinct(names: list[Any]) -> list[Any]:
    if not names or len(set(names)) < len(names):
        raise ValueError("must name at least one system, and none twice")
    return names


SYSTEMS = (BeforeValidator(as_list), AfterValidator(_distinct))
"""Annotates the key that lists the systems which a task compares."""


def key(default: Any, help: str, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
