"""Models of Lambda layers, written without Keras."""

import base64
import functools
import json
import lzma
import marshal
from pathlib import Path

from tests.support.keras_files import functional, layer, source, written


@functools.cache
def recorded():
    """Return each sample's code, defaults and closure, by Python and by name."""
    return json.loads(lzma.decompress((Path(__file__).parents[1] / "keras/lambdas/bytecode.json.xz").read_bytes()))


def code_of(text, filename="/model.py"):
    """Return the marshalled code of the first function in `text`."""
    module = compile(text, filename, "exec")
    return marshal.dumps(next(value for value in module.co_consts if hasattr(value, "co_code")))


def dump(code, defaults=None, closure=None):
    """Return a function as Keras 2.1 and later store it. `code` is its text or its bytes."""
    return [base64.encodebytes(code_of(code) if isinstance(code, str) else code).decode(), defaults, closure]


def lambda_layer(name, function, *reads, **options):
    return layer("Lambda", name, *reads, **{"function": function, "function_type": "lambda"} | options)


def fan_out(functions, shape=(4, 6), **options):
    """Return the config of a model with an output for each of the stored functions, under its name."""
    config = functional(source(*shape), *(lambda_layer(name, f, "x", **options) for name, f in functions.items()))
    config["config"]["output_layers"] = [[name, 0, 0] for name in functions]
    return config


def written_by(version, config):
    """Write a fan of Lambdas, with its calls as that Keras has them. Return the arguments of `translate`."""
    if version >= "3":
        for entry in config["config"]["layers"][1:]:
            entry["inbound_nodes"] = [{"args": entry["inbound_nodes"][0], "kwargs": {}}]
    return written("model.h5", config, version=version)


def one_lambda(function, shape=(4, 6), version="2.15.0", **options):
    """Write a model of one Lambda, which is stored already or is given as text. Return the arguments of `translate`."""
    stored = dump(function) if isinstance(function, str) and "\0" not in function else function
    return written_by(version, fan_out({"own": stored}, shape, **options))
