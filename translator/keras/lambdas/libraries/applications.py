"""The `preprocess_input` of each family of `keras.applications`."""

import functools
from typing import Any

from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import defines
from translator.keras.lambdas.libraries.tensorflow import cast

_CAFFE_MEAN = [103.939, 116.779, 123.68]
_TORCH_MEAN = [0.485, 0.456, 0.406]
_TORCH_DEVIATION = [0.229, 0.224, 0.225]
_FAMILIES = {
    "caffe": ("resnet", "resnet50", "vgg16", "vgg19"),
    "tf": ("inception_resnet_v2", "inception_v3", "mobilenet", "mobilenet_v2", "nasnet", "resnet_v2", "xception"),
    "torch": ("densenet",),
}
_WITH_LAYERS_FOR_IT = ("convnext", "efficientnet", "efficientnet_v2", "mobilenet_v3", "regnet", "resnet_rs")


@defines("keras.applications.imagenet_utils.preprocess_input")
def preprocess_input(evaluator: Evaluator, x: Any, data_format: Any = None, mode: Any = "caffe") -> Any:
    if mode not in _FAMILIES:
        raise ValueError("the mode must be caffe, tf or torch")
    x = cast(evaluator, x, "float32")
    if mode == "tf":
        return evaluator.tf("math.subtract", evaluator.tf("math.truediv", x, 127.5), 1.0)
    if not evaluator.is_channels_last(data_format):
        raise ValueError("the channels must come last")
    if mode == "caffe":
        return evaluator.tf("math.subtract", evaluator.tf("reverse", x, axis=[-1]), _CAFFE_MEAN)
    centered = evaluator.tf("math.subtract", evaluator.tf("math.truediv", x, 255.0), _TORCH_MEAN)
    return evaluator.tf("math.truediv", centered, _TORCH_DEVIATION)


for _mode, _names in _FAMILIES.items():
    _paths = (f"keras.applications.{name}.preprocess_input" for name in _names)
    defines(*_paths)(functools.partial(preprocess_input, mode=_mode))


@defines(*(f"keras.applications.{name}.preprocess_input" for name in _WITH_LAYERS_FOR_IT))
def leave_unchanged(evaluator: Evaluator, x: Any, data_format: Any = None) -> Any:
    return x
