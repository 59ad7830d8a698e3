"""What a net with loss layers predicts: the values that feed them."""

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering.parameters import learns
from translator.caffe.net.wiring import Blob, Wiring


def is_measure(layer: CaffeLayer) -> bool:
    return (layer.spec.type.endswith("Loss") or layer.spec.type == "Accuracy") and bool(layer.spec.bottom)


def for_predicting(layers: list[CaffeLayer]) -> list[CaffeLayer]:
    """Put a Softmax, with the top <scores>_prob, before each SoftmaxWithLoss, and each prediction before its target."""
    learned: set[str] = set()
    for layer in layers:
        spec = layer.spec
        if spec.type == "EuclideanLoss" and [name in learned for name in spec.bottom] == [False, True]:
            spec.bottom.reverse()
            spec.propagate_down.reverse()
        if learns(layer) or learned.intersection(spec.bottom):
            learned.update(spec.top)
    # The net's own softmax of the same scores may have that name, and then stands for it.
    taken = {top for x in layers for top in x.spec.top if x.spec.type != "Softmax" or top != _probabilities(x.spec)}
    return [new for layer in layers for new in [*filter(None, [_softmax_for(layer, taken)]), layer]]


def _probabilities(spec: Message) -> str:
    return f"{next(iter(spec.bottom), '')}_prob"


def _softmax_for(loss: CaffeLayer, taken: set[str]) -> CaffeLayer | None:
    if loss.spec.type != "SoftmaxWithLoss" or not loss.spec.bottom:
        return None
    spec = schema.new("LayerParameter")
    spec.CopyFrom(loss.spec)
    spec.type, spec.name = "Softmax", _probabilities(loss.spec)
    while spec.name in taken:
        spec.name += "_"
    spec.bottom[:], spec.top[:] = loss.spec.bottom[:1], [spec.name]
    spec.ClearField("propagate_down")
    spec.ClearField("loss_weight")
    return CaffeLayer(spec, only_in=loss.only_in)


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
