"""Whatever surface.txt records must stay callable in the same way, with the same defaults.

To record what has been added:  python tests/released/test_surface.py
"""

import dataclasses
import inspect
import math
from inspect import Parameter
from pathlib import Path

import pytest

import nnlib
import translator
from nnlib.training.choices import keywords

RECORD = Path(__file__).with_name("surface.txt")
HANDED_OUT = nnlib.Net, translator.Translation
"""Users call no constructor of these, but use their members."""
STARRED = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def spelled(parameters):
    """Return them as in a def, without annotations."""
    bare = inspect.Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters])
    return str(bare).replace("<factory>", "...")


def parameters_of(value):
    return list(inspect.signature(value).parameters.values())


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in sorted({*fields, *(name for name in dir(kind) if not name.startswith("_"))}):
        member = getattr(kind, name, None)
        yield name, spelled(parameters_of(member)[1:]) if inspect.isfunction(member) else ""


def kinds(choice):
    """A script names a loss, say, by its kind, and leaves out the options that have their default."""
    for name in sorted([*choice._FUNCTIONS, *choice._ALIASES]):
        kind, implied = choice._ALIASES.get(name, (name, {}))
        options = keywords(choice._FUNCTIONS[kind]) | choice._COMMON | dict.fromkeys(choice._UNCHECKED) | implied
        yield name, spelled(Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in options.items())


def surface():
    """Return each public name with its parameters, which are empty for what is not called."""
    found = {}
    for module in nnlib, nnlib.builtins, translator:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            is_called = callable(value) and not is_error and value not in HANDED_OUT
            found[path] = spelled(parameters_of(value)) if is_called else ""
            if value in HANDED_OUT:
                found |= {f"{path}.{member}": text for member, text in members(value)}
            if hasattr(value, "_FUNCTIONS"):
                found |= {f"{path}:{kind}": text for kind, text in kinds(value)}
    return found


def breaks(old, new):
    """Return the parameters that a call which suited `old` would now trip over. Both are spelled."""
    if not old or not new:
        return [] if old == new else ["()"]
    old, new = (parameters_of(eval(f"lambda {text[1:-1]}: None", {"inf": math.inf})) for text in (old, new))
    named, kept, broken = {STARRED.get(p.kind, p.name): p for p in new}, set(), []
    for place, was in enumerate(old):
        if was.kind <= Parameter.VAR_POSITIONAL:
            now = new[place] if place < len(new) else None
        else:
            now = named.get(STARRED.get(was.kind, was.name))
        kept.add(now and now.name)
        if not (now and still_takes(was, now) and was.default in (Parameter.empty, now.default)):
            broken.append(was.name)
    return broken + [p.name for p in new if p.name not in kept and p.kind not in STARRED and p.default is p.empty]


def still_takes(was, now):
    if was.kind in STARRED:
        return now.kind == was.kind
    is_named_alike = now.name == was.name or was.kind == Parameter.POSITIONAL_ONLY
    return is_named_alike and now.kind in (was.kind, Parameter.POSITIONAL_OR_KEYWORD)


def faults():
    present, found = surface(), []
    for line in RECORD.read_text().splitlines():
        name = line.partition("(")[0]
        if name not in present:
            found.append(f"{name} is gone")
        elif broken := breaks(line.removeprefix(name), present[name]):
            found.append(f"{line} is now {name}{present[name]}, which changes {broken}")
    return found


def test_nothing_recorded_is_removed_or_changed():
    assert faults() == []


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("(x, *, a=1)", "(x, y=None, *, b=2, a=1, **more)", []),
        ("(x, *, a, b=inf)", "(x=0, a=3, b=inf)", []),
        ("(x, /, *xs, **options)", "(first, /, *rest, **others)", []),
        ("(x, y)", "(y, x)", ["x", "y"]),
        ("(x, y=None)", "(x, z=None, y=None)", ["y"]),
        ("(x, y=None)", "(x, *, y=None)", ["y"]),
        ("(x, y=None)", "(x, /, y=None)", ["x"]),
        ("(x, y=None)", "(x)", ["y"]),
        ("(x, *, a=1)", "(x, *, a=2)", ["a"]),
        ("(x, *, a=1)", "(x, *, a)", ["a"]),
        ("(x, *, a=1)", "(x, *, b=1)", ["a"]),
        ("(x)", "(x, *, a)", ["a"]),
        ("(*xs)", "(first=None, *xs)", ["xs"]),
        ("(x, **options)", "(x)", ["options"]),
        ("", "()", ["()"]),
    ],
)
def test_only_an_incompatible_change_counts(old, new, broken):
    assert breaks(old, new) == broken


if __name__ == "__main__":
    if RECORD.exists() and (lost := faults()):
        raise SystemExit("\n".join([*lost, "Restore these, or if they were never released, delete their lines"]))
    RECORD.write_text("".join(f"{name}{parameters}\n" for name, parameters in surface().items()))
