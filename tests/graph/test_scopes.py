"""A node knows the nested models and the layer that it came from, and rewrites keep that and are checked."""

from dataclasses import replace
from pathlib import Path

import pytest

from nnlib.graph import ops
from nnlib.graph.rewrites import inference
from nnlib.graph.rewrites.layout import channels_first
from nnlib.graph.rewrites.rewriter import RewriteError, Rule, rewrite
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.keras_oracle import both, saved
from tests.support.op_table import IMAGE, LINE, model_of, row
from translator.caffe import reader as caffe_reader
from translator.keras import reader as keras_reader
from translator.request import Request


def paths(graph):
    return ["/".join(scope.name for scope in node.scopes) for node in graph.nodes if not node.op.moves]


def nested(k):
    inner = k.Sequential(
        [k.Input((4, 4, 2)), k.layers.Conv2D(2, 1, name="conv"), k.layers.ReLU(name="relu")], name="inner"
    )
    block = k.Model(x := k.Input((4, 4, 2)), k.layers.Activation("tanh", name="tanh")(inner(x)), name="block")
    model = k.Model(x := k.Input((4, 4, 2)), k.layers.Dense(2, "sigmoid", name="top")(block(block(x))))
    return keras_reader.read(Request(Path(saved(model, "model.h5")))).graph


@both
def test_each_call_of_a_nested_model_has_a_scope_of_its_own(k):
    graph = nested(k)
    assert paths(graph) == ["block/inner/conv", "block/inner/relu", "block/tanh"] * 2 + ["top"] * 2
    assert [scope.kind for scope in graph.nodes[0].scopes[1:]] == ["Sequential", "Conv2D"]
    assert len({node.scopes[0] for node in graph.nodes}) == 3


@both
def test_rewrites_keep_the_scopes_that_fused_layers_share(k):
    graph = nested(k)
    assert paths(channels_first(graph)) == paths(graph)
    assert paths(inference.for_inference(graph, inference.PYTHON)[0]) == ["block/inner", "block/tanh"] * 2 + ["top"] * 2


def test_a_caffe_layer_is_one_scope():
    path = net_file(data("x", 1, 2, 4, 4), layer("SPP", "spp_param { pyramid_height: 2 }", name="pyramid"))
    nodes = caffe_reader.read(Request(Path(path))).graph.nodes
    ((scope,),) = {node.scopes for node in nodes}
    assert (len(nodes), scope.name, scope.kind) == (5, "pyramid", "SPP")


@pytest.mark.parametrize(
    "build",
    [
        lambda node: node.present[0],
        lambda node: [replace(node, op=ops.Reduce(kind="sum"))],
        lambda node: [replace(node, op=ops.TopK(axis=1, integers=True))],
    ],
    ids=["an operand of another shape", "a node of another shape", "a node of another type"],
)
def test_a_rewrite_that_changes_a_shape_or_type_is_named(build):
    class Faulty(Rule):
        name = "faulty"
        second = (ops.StridedSlice,)

        def build(self, match):
            return build(match.second)

    with pytest.raises(RewriteError, match="'faulty' of r0_strided_slice"):
        rewrite(model_of(row(ops.StridedSlice(1, -1), LINE))[0].graph, [Faulty()])


def test_a_wrong_layout_rule_is_named(monkeypatch):
    model, _ = model_of(row(ops.Upsample(2, channels_last=True), IMAGE))
    monkeypatch.setattr(ops.Upsample, "resize", lambda op, sizes: sizes)
    with pytest.raises(RewriteError, match="layout of r0_upsample"):
        channels_first(model.graph)
