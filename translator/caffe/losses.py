"""What a net with loss layers predicts: the values that feed them."""

from translator.caffe import schema
from translator.caffe.prototxt import Layer
from translator.caffe.wiring import Blob, Wiring


def is_measure(layer: Layer) -> bool:
    return (layer.spec.type.endswith("Loss") or layer.spec.type == "Accuracy") and bool(layer.spec.bottom)


def with_probabilities(layers: list[Layer]) -> list[Layer]:
    """Put a Softmax, with the top <scores>_prob, in the place of each SoftmaxWithLoss."""
    return [
        _softmax_for(layer) if layer.spec.type == "SoftmaxWithLoss" and layer.spec.bottom else layer for layer in layers
    ]


def _softmax_for(loss: Layer) -> Layer:
    spec = schema.new("LayerParameter")
    spec.CopyFrom(loss.spec)
    spec.type, spec.name = "Softmax", f"{loss.spec.bottom[0]}_prob"
    spec.bottom[:], spec.top[:] = loss.spec.bottom[:1], [spec.name]
    spec.ClearField("propagate_down")
    return Layer(spec)


def predictions(wiring: Wiring) -> dict[str, Blob]:
    """Return Caffe's outputs, with each loss replaced by what it judges. Accuracies count only if there is no other."""
    outputs = {name: blob for name, blob in wiring.unread().items() if not is_measure(blob.writer)}
    measures = list(filter(is_measure, wiring.layers))
    losses = [layer for layer in measures if layer.spec.type != "Accuracy"]
    for layer in losses if losses or outputs else measures:
        judged = wiring.bottoms(layer)[: 2 if layer.spec.type == "ContrastiveLoss" else 1]
        outputs |= {blob.name: blob for blob in judged}
    return dict(sorted(outputs.items()))
