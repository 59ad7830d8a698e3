"""What a net with loss layers predicts: the values that feed them."""

from translator.caffe import schema
from translator.caffe.prototxt import Layer
from translator.caffe.wiring import Blob, Wiring

_LEARNING = (
    *("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "InnerProduct"),
    *("Scale", "Bias", "PReLU", "BN", "Normalize", "Embed", "LSTM", "RNN"),
)


def is_measure(layer: Layer) -> bool:
    return (layer.spec.type.endswith("Loss") or layer.spec.type == "Accuracy") and bool(layer.spec.bottom)


def for_predicting(layers: list[Layer]) -> list[Layer]:
    """Put a Softmax, with the top <scores>_prob, before each SoftmaxWithLoss, and each prediction before its target."""
    learned: set[str] = set()
    for spec in (layer.spec for layer in layers):
        if spec.type == "EuclideanLoss" and [name in learned for name in spec.bottom] == [False, True]:
            spec.bottom.reverse()
            spec.propagate_down.reverse()
        if spec.type in _LEARNING or learned.intersection(spec.bottom):
            learned.update(spec.top)
    return [new for layer in layers for new in [*filter(None, [_softmax_for(layer)]), layer]]


def _softmax_for(loss: Layer) -> Layer | None:
    if loss.spec.type != "SoftmaxWithLoss" or not loss.spec.bottom:
        return None
    spec = schema.new("LayerParameter")
    spec.CopyFrom(loss.spec)
    spec.type, spec.name = "Softmax", f"{loss.spec.bottom[0]}_prob"
    spec.bottom[:], spec.top[:] = loss.spec.bottom[:1], [spec.name]
    spec.ClearField("propagate_down")
    spec.ClearField("loss_weight")
    return Layer(spec, only_in=loss.only_in)


def predictions(wiring: Wiring) -> dict[str, Blob]:
    """Return Caffe's outputs, with each loss replaced by what it judges. Accuracies count only if there is no other."""
    outputs = {name: blob for name, blob in wiring.unread().items() if not is_measure(blob.writer)}
    measures = list(filter(is_measure, wiring.layers))
    losses = [layer for layer in measures if layer.spec.type != "Accuracy"]
    for layer in losses if losses or outputs else measures:
        if layer.spec.type == "SoftmaxWithLoss":  # its probabilities are unread, and so among the outputs
            continue
        judged = wiring.bottoms(layer)[: 2 if layer.spec.type == "ContrastiveLoss" else 1]
        outputs |= {blob.name: blob for blob in judged}
    return dict(sorted(outputs.items()))
