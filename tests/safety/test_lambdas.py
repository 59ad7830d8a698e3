"""Hostile and damaged bytecode ends in a translation or a refusal, within the limits."""

import base64
import marshal
import random
import struct
from pathlib import Path

import pytest

from tests.support.compare import assert_names, refusal, slow_after
from tests.support.keras_files import written
from tests.support.lambda_files import code_of, dump, fan_out, one_lambda, recorded
from translator import TranslationError, translate
from translator.keras import reader
from translator.request import Request

DOUBLING = "def f(x):\n a = [1]\n for _ in range(60):\n  a = [a, a]\n return "


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(x):\n while True:\n  pass", "20,000 steps"),
        ("def f(x):\n for _ in range(1000):\n  x = x * x\n return x", "20,000 steps"),
        ("def f(x):\n def g(x):\n  return g(x)\n return g(x)", "20 deep"),
        ("lambda x, n=10**9: [x] * n", "65,536"),
        ("lambda x: x * len(range(10**12))", "65,536"),
        ("def f(x):\n a = [x]\n while True:\n  a += a", "the limit"),
        ("def f(x):\n a = 3\n while True:\n  a *= a", "64 bits"),
        ("def f(x):\n a = 3\n return x * a**10**18", "64 bits"),
        ("def f(x):\n a = 3\n return x * (a << 10**18)", "64 bits"),
        ("def f(x):\n a = 'a'\n return x * len(a * 10**15)", "formatted text"),
        ("lambda x: x + np.zeros((10**6, 10**6))", "1,048,576"),
        ("lambda x: x + np.arange(10**5)[:, None] * np.arange(10**5)", "1,048,576"),
        ("lambda x: x + np.arange(0, 1, 1e-15)", "1,048,576"),
        ("lambda x: K.tile(x, [1, 10**9, 10**9])", "the limit"),
        (DOUBLING + "x + a", "steps"),
        (DOUBLING + "x + np.array(a)", "steps"),
        (DOUBLING + "x * (a == a)", "steps"),
        (DOUBLING + "a", "steps"),
        ("def f(x):\n a = []\n a.append(a)\n return x + a", "recursion"),
    ],
)
def test_limits_of_evaluation(text, words, monkeypatch):
    monkeypatch.setattr("translator.common.limits.EVALUATION_STEPS", 20_000)
    function = dump(text, [10**9] if "n=" in text else None)
    assert_names(refusal(**one_lambda(function)), words)


def test_all_lambdas_share_the_steps(monkeypatch):
    monkeypatch.setattr("translator.common.limits.EVALUATION_STEPS", 20_000)
    function = dump("lambda x: x * sum(range(9000))")
    translate(**one_lambda(dump("lambda x: x * len(list(range(9000)))")), output="one")
    assert_names(refusal(**written("model.h5", fan_out(dict.fromkeys("abc", function)))), "steps")


def references_that_double():
    value = ()
    for _ in range(50):
        value = value, value
    return marshal.dumps(value)


@pytest.mark.parametrize(
    "code",
    [
        b"(" + struct.pack("<i", 2**31 - 1),
        b")\x01" * 30_000,
        b"l" + struct.pack("<i", 30_000) + b"\xff\x7f" * 30_000,
        b"\xa9\x01r\0\0\0\0",
        references_that_double(),
        code_of("lambda x: x") + b"more",
        code_of("lambda x: x")[:-1],
        b"\0" * 70_000,
    ],
    ids=["long", "deep", "huge integer", "cycle", "doubling", "trailing", "truncated", "too large"],
)
def test_limits_of_the_format(code):
    assert_names(refusal(**one_lambda(dump(code))), "'own'", "its function")


@pytest.mark.parametrize(
    "text",
    [
        "lambda x: open('ran', 'w')",
        "lambda x: __import__('os').mkdir('ran')",
        'lambda x: eval(\'open("ran", "w")\')',
        "lambda x: np.save('ran', [1])",
        "lambda x: np.ones(1).tofile('ran')",
        "lambda x: tf.io.write_file('ran', 'a')",
        "lambda x: ().__class__.__base__.__subclasses__()",
        "lambda x: (lambda: 0).__globals__",
        "lambda x: K.sum.__globals__",
        "lambda x: getattr(x, 'value')",
        "def f(x):\n import pathlib\n pathlib.Path('ran').touch()",
    ],
)
def test_nothing_outside_the_table_is_reached(text):
    assert "'own'" in refusal(**one_lambda(text))
    assert not list(Path().glob("ran*"))


@pytest.mark.parametrize("seed", slow_after(1, range(5)))
def test_damaged_bytes(seed, monkeypatch):
    monkeypatch.setattr("translator.common.limits.EVALUATION_STEPS", 20_000)
    draw = random.Random(seed)
    functions = [function for samples in recorded().values() for function in samples.values()]
    outcomes = set()
    for text, defaults, _ in draw.choices(functions, k=150):
        code = bytearray(base64.b64decode(text))
        for _ in range(draw.randint(1, 2)):
            position = draw.randrange(len(code) // draw.choice([1, 3]))
            code[position] = draw.choice([draw.randrange(256), draw.choice(code), code[position] ^ 1])
        try:
            reader.read(Request(Path(one_lambda(dump(bytes(code), defaults))["model"])))
            outcomes.add("read")
        except TranslationError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
