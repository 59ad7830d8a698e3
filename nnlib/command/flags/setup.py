"""Parses the values of the flags that change a training set-up."""

import json
from typing import Generic, TypeVar

import click

from nnlib.training.choices import Choice, Loss, Metric

_Chosen = TypeVar("_Chosen", bound=Choice)


class ChoiceType(click.ParamType, Generic[_Chosen]):  # type: ignore[type-arg]
    """Parses a loss, a metric, an optimizer or a schedule from KIND,OPTION=VALUE,... A list is written as 100/200."""

    name = "KIND[,OPTION=VALUE...]"

    def __init__(self, choice_class: type[_Chosen]) -> None:
        self._choice_class = choice_class

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> _Chosen:
        kind, *entries = (entry.strip() for entry in value.split(","))
        options = {}
        for entry in entries:
            if "=" not in entry:
                self.fail(f"{entry!r} must be OPTION=VALUE", param, ctx)
            name, text = (part.strip() for part in entry.split("=", 1))
            options[name] = _parse_value(name, text)
        try:
            return self._choice_class(kind, **options)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _parse_value(name: str, text: str) -> object:
    """Return an option's value as a number, a boolean or a list of them, or else as text."""
    if name in ("of", "target", "name", "reduction", "schedule"):
        return text
    try:
        values = [json.loads(f"0{part}" if part.startswith(".") else part) for part in text.lower().split("/")]
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]


def split_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def collect_losses(
    context: click.Context, option: click.Parameter, values: tuple[Loss, ...]
) -> Loss | list[Loss] | None:
    if not values:
        return None
    return list(values) if len(values) > 1 else values[0]


def collect_metrics(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> list[Metric | str] | None:
    """A bare kind stays text, since it is reported under that spelling, and "accuracy" depends on the loss."""
    return [ChoiceType(Metric).convert(text, option, context) if "," in text else text for text in values] or None


def parse_class_weights(context: click.Context, option: click.Parameter, text: str | None) -> dict[int, float] | None:
    if text is None:
        return None
    try:
        return {int(label): float(weight) for label, weight in (entry.split("=") for entry in text.split(","))}
    except ValueError:
        raise click.BadParameter(f"{text!r} must be CLASS=WEIGHT,... as in 0=1,1=3.5") from None


def parse_plateau(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    patience, _, factor = text.partition(",")
    try:
        return {"patience": int(patience)} | ({"factor": float(factor)} if factor else {})
    except ValueError:
        raise click.BadParameter(f"{text!r} must be a number of epochs, or that and a factor, as in 3,0.5") from None
