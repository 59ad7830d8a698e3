"""The layers' labels in the diagram, which start with the short name that the reader gives."""

from pathlib import Path

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.keras_oracle import chain, keras, saved
from translator.caffe.reader import read as read_caffe
from translator.keras.reader import read as read_keras
from translator.report.families import label_of
from translator.request import Request


def labels(model):
    return [label_of(own).replace("\N{MULTIPLICATION SIGN}", "x") for own in model.layers]


def test_keras_classes_are_shortened():
    layers = keras.layers
    model = chain(
        keras,
        (9, 9, 2),
        layers.Conv2D(2, 3, strides=(2, 1), activation="relu"),
        layers.BatchNormalization(),
        layers.Activation("tanh"),
        layers.AveragePooling2D(2),
    )
    expected = ["InputLayer", "Conv2D 3x3 s2x1 relu", "BatchNorm", "tanh", "AvgPool2D 2x2 s2"]
    assert labels(read_keras(Request(Path(saved(model))))) == expected


def test_caffes_pooling_and_eltwise_show_their_method():
    path = net_file(
        data("x", 1, 1, 4, 4),
        layer("Eltwise", "eltwise_param { operation: MAX }", "x x"),
        layer("Pooling", "pooling_param { pool: AVE kernel_size: 2 }", "y", "z"),
    )
    assert labels(read_caffe(Request(Path(path))))[1:] == ["Maximum", "AvgPool 2x2"]
