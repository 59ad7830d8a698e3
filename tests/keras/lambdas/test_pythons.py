"""The same functions, as each real Python compiled them."""

import base64
import inspect
import struct

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.keras.lambdas import samples
from tests.support.compare import assert_close, assert_names, normal, refusal, slow_after, translated
from tests.support.keras_files import written
from tests.support.lambda_files import code_of, dump, fan_out, one_lambda, recorded
from tests.support.lambda_oracle import assert_computes
from translator import TranslationError, translate
from translator.keras.files.budget import StepBudget
from translator.keras.lambdas.bytecode.readings import read_function
from translator.keras.lambdas.bytecode.source_text import source_lines

SAMPLES = dict(inspect.getmembers(samples, inspect.isfunction))
PYTHONS = ["2.7", "3.6", "3.14", "2.7 with true division", *(f"3.{minor}" for minor in (4, 5, *range(7, 14)))]
X = normal((2, 4, 6))


def bytes_of(python, name):
    return base64.b64decode(recorded()[python][name][0])


def as_python_2(python):
    def integer_division(x):
        halved = tf.argmax(x, -1) // 2 if python == "2.7" else tf.argmax(x, -1) / 2
        return x * (3 if python == "2.7" else 3.5) + tf.cast(halved, "float32")[..., None] + 3

    return {"integer_division": integer_division} if python.startswith("2") else {}


@pytest.mark.parametrize("python", slow_after(3, PYTHONS))
def test_values_and_gradients(python, monkeypatch):
    for name, module in {"K": tf_keras.backend, "tf": tf, "np": np}.items():
        monkeypatch.setattr(samples, name, module)
    net = translated(**written("model.h5", fan_out({name: recorded()[python][name] for name in SAMPLES})))
    assert_computes(net, SAMPLES | as_python_2(python), X)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_python_that_wrote_it_is_among_those_found(python):
    version = tuple(map(int, python.split()[0].split(".")))
    missed = [name for name in SAMPLES if version not in read_function(bytes_of(python, name), StepBudget()).versions]
    assert missed == []


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", ["arithmetic", "imports", "keywords", "masks_of_values", "shapes", "slicing"])
def test_the_text_is_the_source(python, name):
    lines = source_lines(read_function(bytes_of(python, name), StepBudget()).program)
    wanted = inspect.getsource(SAMPLES[name]).replace('"', "'").replace("**", " ** ")
    assert "".join(lines).replace(" ", "") == "".join(wanted.split())


def test_bytes_that_two_pythons_read_differently_are_refused():
    """In 3.9 a jump counts bytes and in 3.10 words. This table of lines would suit both."""
    code = bytes_of("3.9", "normalise")
    old = bytes([124, 0, 100, 1, 27, 0, 100, 2, 24, 0, 83, 0])
    new = bytes([124, 0, 113, 4, 100, 1, 27, 0, 83, 0])  # jumps to the division, or over it
    code = code.replace(struct.pack("<i", len(old)) + old, struct.pack("<i", len(new)) + new)
    code = code[:-4] + struct.pack("<i", 4) + bytes([0, 0, len(new), 0])
    assert_names(
        refusal(**one_lambda(dump(code))), "`lambda x: x / 255.0` in Python 3.8", "`lambda x: x` in Python 3.10"
    )


@pytest.mark.parametrize(
    ("version", "python", "store"),
    [
        ("1.0.8", "2.7", lambda code: code.decode("raw_unicode_escape")),
        ("1.2.2", "3.5", lambda code: [code.decode("raw_unicode_escape"), None, None]),
        ("2.2.4", "3.6", dump),
        ("2.6.0", "3.9", lambda code: {"class_name": "__tuple__", "items": dump(code)}),
        ("3.0.0", "3.12", lambda code: {"class_name": "__lambda__", "config": {"value": dump(code)}}),
    ],
)
def test_each_way_to_store_the_code(version, python, store):
    net = translated(**one_lambda(store(bytes_of(python, "normalise")), version=version))
    assert_close(net.predict(X), X / 255 - 0.5)


def saved_on_windows(text, filename="C:\\Users\\me\\train.py"):
    return one_lambda(dump(code_of(text, filename).replace(b"\\", b"/")))


@pytest.mark.parametrize(
    ("text", "filename"),
    [
        ("def f(x):\n a, b = x * 2, x\n c, d = [a, b][::-1]\n return c - d", "<ipython-input-1>"),
        ("lambda x: x * 0.22", "C:\\train.py"),
        ("lambda x: x * 0.22", "train.py"),
        ("lambda x: x / 2", "C:\\" + "a" * 89),
    ],
    ids=["an opcode", "a float", "a float, perhaps", "a length"],
)
def test_what_windows_damaged_is_restored(text, filename):
    assert b"\\" in code_of(text, filename).replace(b"C:\\", b"")
    values = {}
    exec(text.replace("lambda x:", "def f(x): return"), values)
    assert_close(translated(**saved_on_windows(text, filename)).predict(X), values["f"](X), tolerance=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
def test_no_sample_from_windows_is_misread(python):
    refused = []
    for name in SAMPLES:
        code = bytes_of(python, name).replace(b"/samples.py", b"C:/train.py")
        try:
            restored = read_function(code.replace(b"\\", b"/"), StepBudget()).program
            assert restored == read_function(code, StepBudget()).program, name
        except TranslationError:
            refused.append(name)
    # To Python 3.14, every load of a global is the byte 92.
    assert len(refused) <= 1 or python == "3.14", refused


@pytest.mark.parametrize(("number", "rival"), [("92", "47"), ("112.0", "15.5")])
def test_a_number_that_windows_made_ambiguous(number, rival):
    assert_names(refusal(**saved_on_windows(f"lambda x: x + {number}")), f"x + {number}`", f"x + {rival}`", "Windows")
    (warning,) = translate(**saved_on_windows(f"lambda x: x + {rival}", "train.py"), output="out").warnings
    assert_names(warning, f"is read as `lambda x: x + {rival}`", f"x + {number}`")
    assert not translate(**one_lambda(f"lambda x: x + {rival}"), output="linux").warnings
