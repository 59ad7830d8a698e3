"""Nets and solvers as people save them: the same folder as from a clean file, or a message that names the cause."""

from pathlib import Path

import pytest

from tests.support.caffe_oracle import data, layer, v0, weights_file
from tests.support.compare import assert_names, normal, refusal
from translator import translate

INPUT = 'input: "x"\ninput_dim: 1\ninput_dim: 3\ninput_dim: 1\ninput_dim: 1\n'
CURRENT = data("x", 1, 3) + layer("InnerProduct", "inner_product_param { num_output: 2 }", tops="tête")
TEXTS = {
    "current": CURRENT,
    "v1": INPUT
    + 'layers { name: "tête" type: INNER_PRODUCT bottom: "x" top: "y" inner_product_param {num_output: 2} }',
    "v0": INPUT + v0("innerproduct", "num_output: 2", top="tête"),
    "solver": f'base_lr: 0.25\nnet_param {{\n{CURRENT}}}\nlr_policy: "exp"\ngamma: 0.5\n',
}
HARMLESS = {
    "byte-order mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "lone CR": lambda text: ("# one\n" + text).replace("\n", "\r").encode(),
    "Latin-1 and GBK comments": lambda text: '# é { = "\n'.encode("latin-1") + "# 网络\n".encode("gbk") + text.encode(),
    "comments and blank lines": lambda text: text.replace("{", "{ # it\u2019s } “é”\n\n \n").encode(),
    "tabs and single quotes": lambda text: text.replace('"', "'").replace("}\n", "}\n;").replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "angle brackets": lambda text: text.replace("{", ": <").replace("}", ">").encode(),
}


def translate_to_bytes(contents):
    Path("net.prototxt").write_bytes(contents)
    folder = translate("net.prototxt", target="python", force=True).folder
    return {name: (folder / name).read_bytes() for name in ("model.py", "model.json", "weights.safetensors")}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_same_folder(text):
    kernel = normal((2, 3))
    weights_file({"tête": [kernel, normal(2)]}, "net.caffemodel")
    clean = translate_to_bytes(text.encode())
    assert kernel.tobytes() in clean["weights.safetensors"]
    assert [name for name, save in HARMLESS.items() if translate_to_bytes(save(text)) != clean] == []


PAGE = b'\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html lang="en"><td>layer {</td></html>'
CAUSES = {
    "UTF-16": lambda text: text.encode("utf-16"),
    "is not UTF-8": lambda text: text.encode("latin-1"),
    "left double quotation mark": lambda text: text.replace('"tête"', "“tête”").encode(),
    "zero width space": lambda text: text.replace("num_output", "num_\N{ZERO WIDTH SPACE}output").encode(),
    "minus sign": lambda text: text.replace("2", "\N{MINUS SIGN}2").encode(),
    "web page": lambda text: PAGE,
    "rich text": lambda text: rb"{\rtf1\ansi " + text.encode(),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_message_that_names_the_cause(text):
    for cause, save in CAUSES.items():
        Path("net.prototxt").write_bytes(save(text))
        assert_names(refusal("net.prototxt"), "net.prototxt", cause)


def test_a_web_page_in_place_of_the_weights():
    Path("net.prototxt").write_bytes(CURRENT.encode())
    Path("net.caffemodel").write_bytes(PAGE)
    assert_names(refusal("net.prototxt"), "net.caffemodel", "web page")


def test_a_net_within_a_solver_keeps_its_lines_and_its_unknown_fields():
    Path("solver.prototxt").write_bytes(TEXTS["solver"].replace("num_output", "# new\n rank: 1 num_output").encode())
    assert_names(refusal("solver.prototxt"), "'tête'", "rank on line 5")
    Path("solver.prototxt").write_bytes(TEXTS["solver"].replace("0.5", "half").encode())
    assert_names(refusal("solver.prototxt"), "line 7", "half")
