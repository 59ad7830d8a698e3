"""Seeded random networks with repeated blocks, and random edits of their scripts' text."""

import random
import re
from pathlib import Path

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.editing import settled
from tests.support.training import XAVIER, dense
from translator import sync, translate

SHAPE = 3, 5, 4
ACTIVATIONS = ["tanh", "sigmoid", "softplus", "elu", "silu", "softsign", "atan"]
_ASSIGNMENT = re.compile(r'^    (t\.\w+|t\[f?"[^"]*"\]|t\[\w+\]) = nn\.(\w+)\(([^#()]*)\)(  #.*)?$')


def _random_unit(rng, x, name):
    """Return layers from `x` to the blob `name` that keep its shape."""
    kind = rng.choice(["conv", "norm", "gate", "fork", "pool"])
    window = rng.choice([1, 3])
    conv = f"convolution_param {{ num_output: 3 kernel_size: {window} pad: {window // 2} {XAVIER} }}"
    first = layer("Convolution", conv, x, f"{name}/conv")
    if kind == "conv":
        return [first, layer("TanH", "", f"{name}/conv", name)]
    if kind == "norm":
        norm = layer("BatchNorm", "", f"{name}/conv", f"{name}/bn")
        return [first, norm, layer("Sigmoid", "", f"{name}/bn", name)]
    if kind == "pool":
        pool = layer("Pooling", "pooling_param { pool: AVE kernel_size: 3 pad: 1 }", x, f"{name}/pool")
        return [pool, layer("TanH", "", f"{name}/pool", name)]
    join = "eltwise_param { operation: PROD }" if kind == "gate" else ""
    return [first, layer("Sigmoid", "", f"{name}/conv", f"{name}/act"), layer("Eltwise", join, f"{x} {name}/act", name)]


def random_net_with_repeats(rng):
    parts, x = [data("image", 1, *SHAPE)], "image"
    for stage in range(rng.randint(1, 2)):
        seeds = [rng.random() for _ in range(rng.randint(1, 3))]
        for number in range(rng.randint(1, 4)):
            for position, seed in enumerate(seeds):
                name = f"stage{stage}_block{number}_{'abc'[position]}"
                parts += _random_unit(random.Random(seed), x, name)
                x = name
    return net_file(*parts, dense("scores", x, 3), layer(rng.choice(["Softmax", "Sigmoid", "TanH"]), "", "scores", "y"))


def _edit_at_random(rng, text, number):
    """Change one activation of `forward` or of a block: replace it, drop it, or put a new layer before it."""
    lines = text.split("\n")
    matches = [_ASSIGNMENT.match(line) for line in lines]
    places = [i for i, match in enumerate(matches) if match and match[2] in ACTIVATIONS]
    if not places:
        return text
    place = rng.choice(places)
    target, function, operand, _ = matches[place].groups()
    # In a block, each call needs names of its own.
    stem = f'f"{{name}}_new{number}' if "name" in target else f'"new{number}'
    new = f't[{stem}"]'
    kernel, bias, factor = (f'p[{stem}/{role}"]' for role in ("kernel", "bias", "factor"))
    is_last = "t.y" in target
    choices = [
        [f"{target} = nn.{rng.choice(ACTIVATIONS)}({operand})"],
        [f"{target} = nn.{function}({operand} * {rng.uniform(0.5, 2):.2f} - 0.25)"],
        [f"{target} = nn.{function}({operand}) + {operand}"],
    ]
    if "name" in target or target.startswith("t."):
        linear = "dense({}, {}, {})" if is_last else 'conv({}, {}, {}, padding="same")'
        choices += [
            [f"{new} = nn.{linear.format(operand, kernel, bias)}", f"{target} = nn.{function}({new})"],
            [f"{new} = nn.scale({operand}, {factor})", f"{target} = nn.{function}({new}) * nn.tanh({new})"],
        ]
    if is_last:  # whose logits must be in `t`
        del choices[1]
    lines[place : place + 1] = [f"    {line}" for line in rng.choice(choices)]
    return "\n".join(lines)


def edit_and_sync(rng, target):
    """Write the folder `out`, and take it through two rounds of edits."""
    settled(nnlib.load(translate(random_net_with_repeats(rng), "out", target=target)))
    script = Path("out/model.py")
    original = script.read_text()
    for number in range(4):
        script.write_text(_edit_at_random(rng, script.read_text(), number))
        if number % 2:
            sync("out")
    assert script.read_text() != original
