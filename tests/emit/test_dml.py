"""The generated DML as text. tests/systemds runs it."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

import nnlib
from nnlib.dml import library, setup_block
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_names
from tests.support.folders import written
from tests.support.keras_oracle import chain, keras
from tests.support.op_table import ROWS, model_of
from translator import TranslationError, translate
from translator.emit.dml.statements import wrap_script

EXAMPLES = Path(__file__).parents[2] / "examples"


def functions_defined_in(script):
    return set(re.findall(r"^(\w+) = function", script, re.MULTILINE))


@pytest.mark.parametrize("model", ["denoiser.h5", "classifier.prototxt"])
def test_a_script_holds_exactly_the_functions_that_it_calls(model, monkeypatch):
    monkeypatch.setenv("PATH", "")  # translating needs no Java
    for path in (translate(EXAMPLES / model).folder / "dml").glob("*.dml"):
        script = path.read_text()
        called = set(re.findall(r"(\w+)\(", re.sub("#.*", "", script)))
        offered = {"load", "predict", "forward", "backward"} if path.name == "network.dml" else set()
        assert functions_defined_in(script) - called == offered
        assert called & library.functions().keys() <= functions_defined_in(script)
        assert max(map(len, script.splitlines())) <= 120
        assert path.name != "predict.dml" or not [
            name for name in functions_defined_in(script) if name.endswith("_backward")
        ]


def test_the_whole_library_is_read():
    sources = "\n".join(path.read_text() for path in (Path(nnlib.__file__).parent / "dml").glob("*.dml"))
    assert functions_defined_in(sources) == library.functions().keys()


def test_no_function_that_systemds_inlines_has_a_default():
    with_defaults = [function for function in library.functions().values() if any(function.parameters.values())]
    assert [function.name for function in with_defaults if not re.search(r"\b(if|for|while) \(", function.text)] == []


def test_the_library_calls_no_function_that_has_a_default():
    with_defaults = {name for name, function in library.functions().items() if any(function.parameters.values())}
    assert [f.name for f in library.functions().values() if with_defaults & set(re.findall(r"(\w+)\(", f.text))] == []


def test_all_calls_of_a_function_leave_out_the_same_arguments():
    written(model_of(*ROWS)[0])
    for path in Path("out/dml").glob("*.dml"):
        code, names = re.sub(r"#.*|,\n", "", path.read_text()), defaultdict(set)
        for function, arguments in re.findall(r"= (\w+_(?:for|back)ward)\((.*)", code):
            parameters = library.functions()[function].parameters if function in library.functions() else {}
            names[function].add(tuple([n for n in re.findall(r"(\w+)=", arguments) if n in parameters] or parameters))
        assert "conv_forward" in names
        assert [function for function, spellings in names.items() if len(spellings) > 1] == []


def test_a_backward_call_takes_even_the_gradients_that_nothing_wants():
    text = layer("Threshold", tops="t") + layer("Concat", bottoms="x t")
    translate(net_file(data("x", 1, 3), text), "out")
    assert re.search(r"\[\w+, \w+\] = concat_backward", Path("out/dml/gradients.dml").read_text())


def test_one_call_per_layer():
    conv = layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", "data", "conv1")
    translate(net_file(data("data", 1, 3, 5, 6), conv, layer("ReLU", "", "conv1", "act")), "out")
    script = Path("out/dml/predict.dml").read_text()
    weights = 'W=as.matrix(weights["conv1-kernel"]), b=as.matrix(weights["conv1-bias"])'
    assert f"x = conv_forward(X=X, {weights}, size=list(5, 6), window=list(3, 3))" in " ".join(script.split())
    assert "Y = relu_forward(x)  # act (N, 4, 3, 4)\n" in script
    assert "block_diagonal" not in "".join(path.read_text() for path in Path("out/dml").glob("*.dml"))


def test_resnet_50_is_stated_in_blocks():
    folder = translate(keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3)), "out", target="dml").folder
    predict, train = ((folder / "dml" / name).read_text() for name in ("predict.dml", "train.dml"))
    assert len(predict.splitlines()) <= 450
    assert len(train.splitlines()) <= 1500
    assert re.findall(r"\[, \d+:\d+\]", train.partition("End of the training set-up")[2]) == ["[, 1:3072]"] * 2
    assert predict.count("= read(") == 2


def test_the_network_has_only_functions_and_no_argument():
    code = re.sub(r"#.*|/\*.*", "", (translate(EXAMPLES / "denoiser.h5").folder / "dml/network.dml").read_text())
    assert "$" not in code
    assert [line for line in code.splitlines() if not re.match(r"$| |}$|\w+ = function", line)] == []


def test_a_long_line_never_breaks_inside_its_comment():
    code = f"    x = f({'a, ' * 30}b)"
    assert wrap_script(f"{code}  # a name, stop(1), of a layer").splitlines() == [
        "    # a name, stop(1), of a layer",
        code,
    ]


def test_many_inputs_and_long_names_keep_to_the_line_length():
    inputs = [keras.Input((1,), name=f"{'an input ' * 15}{i}") for i in range(30)]
    outputs = [keras.layers.Dense(1, "relu", name=f"{i}{'a_layer_' * 20}")(x) for i, x in enumerate(inputs)]
    translate(keras.Model(inputs, outputs), "out")
    for path in Path("out/dml").glob("*.dml"):
        script = re.sub(f"(?s){setup_block.START}.*{setup_block.END}", "", path.read_text())
        assert [line for line in script.splitlines() if len(line) > 120] == []
        assert "1 columns" not in script


@pytest.mark.parametrize(
    ("target", "entries"), [("all", {"dml", "model.py"}), ("python", {"model.py"}), ("dml", {"dml"})]
)
def test_targets(target, entries):
    translate(EXAMPLES / "denoiser.h5", "out", target=target)
    assert {path.name for path in Path("out").iterdir()} & {"dml", "model.py"} == entries


def test_free_sizes_leave_the_python_and_say_what_dml_needs():
    model = chain(keras, (None, 4), keras.layers.Conv1D(2, 3))
    assert_names(translate(model, "out").summary, "No DML", "--input-shape")
    assert not Path("out/dml").exists()
    with pytest.raises(TranslationError, match="--input-shape"):
        translate(model, "refused", target="dml")
    assert not Path("refused").exists()
    assert (translate(model, "fixed", target="dml", input_shape=(7, 4)).folder / "dml/predict.dml").exists()


def test_a_layer_that_dml_cannot_express_is_named():
    product = layer("InnerProduct", "inner_product_param { num_output: 2 axis: 0 }", tops="whole")
    with pytest.raises(TranslationError, match="'whole'"):
        translate(net_file(data("x", 2, 3), product), "out", target="dml")
