"""Whatever surface.txt records must stay callable in the same way, with the same defaults.

It records the Python API, the commands' flags and what plug-ins work with, each as a name with a signature. A name that
was extended has several lines, and all must hold. To append what is new:  python tests/released/test_surface.py
"""

import dataclasses
import inspect
import math
import operator
from inspect import Parameter
from pathlib import Path

import click
import pytest

import nnlib
import nnlib.sklearn
import nnlib.spark
import translator
from nnlib.command.cli import commands
from nnlib.graph import attributes
from nnlib.training.choices import keywords
from translator.cli import caffe2dml, keras2dml, nn2dml
from translator.keras.plugins.sublayers import KerasPluginLayer
from translator.plugins import tracing

RECORD = Path(__file__).with_name("surface.txt")
HANDED_OUT = nnlib.Net, translator.Translation
"""Users call no constructor of these, but use their members."""
STARRED = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def format_signature(parameters):
    """Return them as in a def, without annotations."""
    bare = inspect.Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters])
    return str(bare).replace("<factory>", "...")


def parameters_of(value):
    return list(inspect.signature(value).parameters.values())


def keyword_parameters(defaults):
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()]


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in sorted({*fields, *(name for name in dir(kind) if not name.startswith("_"))}):
        member = getattr(kind, name, None)
        yield name, format_signature(parameters_of(member)[1:]) if inspect.isfunction(member) else ""


def kinds(choice):
    """A script names a loss, say, by its kind, and leaves out the options that have their default."""
    for name in sorted([*choice._FUNCTIONS, *choice._ALIASES]):
        kind, implied = choice._ALIASES.get(name, (name, {}))
        options = keywords(choice._FUNCTIONS[kind]) | choice._COMMON | dict.fromkeys(choice._UNCHECKED) | implied
        yield name, format_signature(keyword_parameters(options))


def python_surface():
    entries = {}
    for module in nnlib, nnlib.builtins, nnlib.data, nnlib.sklearn, nnlib.spark, translator:
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            is_called = callable(value) and not is_error and value not in HANDED_OUT
            entries[path] = format_signature(parameters_of(value)) if is_called else ""
            if value in HANDED_OUT:
                entries |= {f"{path}.{member}": text for member, text in members(value)}
            if hasattr(value, "_FUNCTIONS"):
                entries |= {f"{path}:{kind}": text for kind, text in kinds(value)}
    return entries


def argument_parameters(argument):
    """Return a command's argument as the positional parameters that take the same calls."""
    if argument.nargs == -1:
        first = [Parameter(f"first_of_{argument.name}", Parameter.POSITIONAL_ONLY)] if argument.required else []
        return [*first, Parameter(argument.name, Parameter.VAR_POSITIONAL)]
    default = Parameter.empty if argument.required else argument.to_info_dict()["default"]
    return [Parameter(argument.name, Parameter.POSITIONAL_ONLY, default=default)]


def flag_traits(option):
    traits = {"values": 0 if option.is_flag else option.nargs, "default": option.to_info_dict()["default"]}
    if not option.is_flag and not isinstance(option.type, click.Choice):
        traits["free_form"] = True
    if option.multiple:
        traits["repeatable"] = True
    return traits


def command_surface(path, command, parent=None):
    """Return an entry for the command with all that it requires, for each spelling of a flag, and for each choice."""
    context = click.Context(command, parent, **command.context_settings)
    arguments = []
    required = {}
    entries = {}
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            arguments += argument_parameters(parameter)
            name = parameter.name.upper()
        else:
            name = max(parameter.opts, key=len)
            entries[f"{path} {name}"] = format_signature(keyword_parameters(flag_traits(parameter)))
            for relation, spellings in ("same_as", parameter.opts), ("opposite_of", parameter.secondary_opts):
                text = format_signature(keyword_parameters({relation: name}))
                entries |= {f"{path} {spelling}": text for spelling in spellings if spelling != name}
            if parameter.required:
                required[name.lstrip("-").replace("-", "_")] = Parameter.empty
        entries |= {f"{path} {name}={choice}": "" for choice in getattr(parameter.type, "choices", ())}
    for name, subcommand in getattr(command, "commands", {}).items():
        entries |= command_surface(f"{path} {name}", subcommand, context)
    return {path: format_signature([*arguments, *keyword_parameters(required)])} | entries


def op_parameters(kind):
    """Return what a plug-in passes to an op: its operands in order, and its options by name."""
    if function := getattr(nnlib, kind.name, None):
        operands = [p for p in parameters_of(function) if p.kind != Parameter.KEYWORD_ONLY]
    else:
        operands = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in kind.operands]
    operands = [p if p.kind in STARRED else p.replace(kind=Parameter.POSITIONAL_ONLY) for p in operands]
    _, defaults = attributes._attribute_defaults(kind)
    options = {name: Parameter.empty if value is dataclasses.MISSING else value for name, value in defaults.items()}
    return [*operands, *keyword_parameters(options)]


def is_operator(name):
    return name in vars(operator) or name.replace("__r", "__", 1) in vars(operator)


def plugin_surface():
    handle = tracing.PluginLayer("", {}, builder=None, training=None, add=print)
    entries = {f"plug-in layer.{name}": "" for name in dir(handle) if not name.startswith("_")}
    entries |= {
        f"plug-in layer.{name}": format_signature(op_parameters(kind)) for name, kind in sorted(tracing.OPS.items())
    }
    entries |= {f"plug-in layer.{name}": text for name, text in members(KerasPluginLayer)}
    operators = [name for name, member in vars(tracing.Value).items() if callable(member) and is_operator(name)]
    entries |= {f"plug-in tensor.{name}": "" for name in sorted(operators)}
    return entries | {f"plug-in tensor.{name}": text for name, text in members(tracing.Value)}


def surface():
    """Return each public name with its parameters, which are empty for what is not called."""
    entries = python_surface()
    for name, command in {
        "keras2dml": keras2dml,
        "caffe2dml": caffe2dml,
        "nn2dml": nn2dml,
        "model.py": commands,
    }.items():
        entries |= command_surface(name, command)
    return entries | plugin_surface()


def breaks(old, new):
    """Return the parameters that a call which suited `old` would now trip over. Both are spelled."""
    if not old or not new:
        return [] if old == new else ["()"]
    old, new = (parameters_of(eval(f"lambda {text[1:-1]}: None", {"inf": math.inf})) for text in (old, new))
    named = {STARRED.get(p.kind, p.name): p for p in new}
    kept = set()
    broken = []
    for place, was in enumerate(old):
        if was.kind <= Parameter.VAR_POSITIONAL:
            now = next((p for i, p in enumerate(new) if i == place or p.kind == Parameter.VAR_POSITIONAL), None)
        else:
            now = named.get(STARRED.get(was.kind, was.name))
        kept.add(now and now.name)
        if not (now and still_takes(was, now) and was.default in (Parameter.empty, now.default)):
            broken.append(was.name)
    return broken + [p.name for p in new if p.name not in kept and p.kind not in STARRED and p.default is p.empty]


def still_takes(was, now):
    if was.kind in STARRED:
        return now.kind == was.kind
    if now.kind == Parameter.VAR_POSITIONAL:
        return was.kind == Parameter.POSITIONAL_ONLY
    is_named_alike = now.name == was.name or was.kind == Parameter.POSITIONAL_ONLY
    return is_named_alike and now.kind in (was.kind, Parameter.POSITIONAL_OR_KEYWORD)


def lines_of(entries):
    return [name + parameters for name, parameters in entries.items()]


def faults(recorded, present):
    messages = []
    for line in recorded:
        name = line.partition("(")[0]
        if name not in present:
            messages.append(f"{name} is gone")
        elif broken := breaks(line.removeprefix(name), present[name]):
            messages.append(f"{line} is now {name}{present[name]}, which changes {broken}")
    return messages


def test_nothing_recorded_is_removed_or_changed():
    assert faults(RECORD.read_text().splitlines(), surface()) == []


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


def tool(*spellings, more=(), **settings):
    """Return the surface of a command with one argument and one flag, and any changes to them."""
    settings = {"type": click.Choice(["a", "b"]), "default": "a"} | settings
    parameters = [click.Argument(["model"]), click.Option(spellings or ["-t", "--target"], **settings), *more]
    return command_surface("tool", click.Command("tool", params=parameters))


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (tool("-t", "-T", "--target"), True),
        (tool(type=click.Choice(["a", "b", "c"])), True),
        (tool(more=[click.Option(["--new"]), click.Argument(["weights"], required=False)]), True),
        (tool("--target"), False),
        (tool("-t", "--goal"), False),
        (tool("--target", more=[click.Option(["-t", "--tasks"])]), False),
        (tool(type=click.Choice(["a"])), False),
        (tool(default="b"), False),
        (tool(type=None, default=False, is_flag=True), False),
        (tool(more=[click.Option(["--new"], required=True)]), False),
        (tool(more=[click.Argument(["weights"])]), False),
    ],
)
def test_only_an_incompatible_change_of_a_command_counts(changed, is_compatible):
    assert (faults(lines_of(tool()), changed) == []) == is_compatible


def extend_record():
    recorded = RECORD.read_text().splitlines()
    present = surface()
    if lost := faults(recorded, present):
        raise SystemExit("\n".join([*lost, "Restore these, or if they were never released, delete their lines"]))
    with RECORD.open("a") as file:
        file.writelines(f"{line}\n" for line in lines_of(present) if line not in recorded)


if __name__ == "__main__":
    extend_record()
