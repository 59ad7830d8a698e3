"""Choosing the outputs of a net with loss layers: the predictions that feed them."""

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering.parameters import has_learnable_blobs
from translator.caffe.net.wiring import Blob, Wiring


def is_loss_or_accuracy(layer: CaffeLayer) -> bool:
    return (layer.spec.type.endswith("Loss") or layer.spec.type == "Accuracy") and bool(layer.spec.bottom)


def is_loss(layer: CaffeLayer) -> bool:
    return is_loss_or_accuracy(layer) and layer.spec.type != "Accuracy"


def prepare_for_prediction(layers: list[CaffeLayer]) -> list[CaffeLayer]:
    """Return the layers with a Softmax, whose top is <scores>_prob, before each SoftmaxWithLoss.

    It also reorders the bottoms of a EuclideanLoss, in place, so that the prediction comes before its target.
    """
    _put_predictions_first(layers)
    taken: set[str] = set()
    for layer in layers:
        # The net's own softmax of the same scores may have that name, and then stands for the new one.
        reusable = _probabilities_name(layer.spec) if layer.spec.type == "Softmax" else None
        taken.update(top for top in layer.spec.top if top != reusable)
    prepared = []
    for layer in layers:
        if layer.spec.type == "SoftmaxWithLoss" and layer.spec.bottom:
            prepared.append(_make_softmax(layer, taken))
        prepared.append(layer)
    return prepared


def _put_predictions_first(layers: list[CaffeLayer]) -> None:
    """Swap the bottoms of each EuclideanLoss of which only the second depends on learnable blobs."""
    learned: set[str] = set()
    for layer in layers:
        spec = layer.spec
        if spec.type == "EuclideanLoss" and [name in learned for name in spec.bottom] == [False, True]:
            spec.bottom.reverse()
            spec.propagate_down.reverse()
        if has_learnable_blobs(layer) or learned.intersection(spec.bottom):
            learned.update(spec.top)


def _probabilities_name(spec: Message) -> str:
    scores = spec.bottom[0] if spec.bottom else ""
    return f"{scores}_prob"


def _make_softmax(loss: CaffeLayer, taken: set[str]) -> CaffeLayer:
    """Return the Softmax of a SoftmaxWithLoss's scores, with its axis and rules, under a name not `taken`."""
    spec = schema.new_message("LayerParameter")
    spec.CopyFrom(loss.spec)
    spec.type = "Softmax"
    spec.name = _probabilities_name(loss.spec)
    while spec.name in taken:
        spec.name += "_"
    spec.bottom[:] = loss.spec.bottom[:1]
    spec.top[:] = [spec.name]
    spec.ClearField("propagate_down")
    spec.ClearField("loss_weight")
    return CaffeLayer(spec, only_in_phase=loss.only_in_phase)


def find_predictions(wiring: Wiring) -> dict[str, Blob]:
    """Return Caffe's outputs, with each loss replaced by its predictions. Accuracy counts only if nothing else does."""
    outputs = {name: blob for name, blob in wiring.find_outputs().items() if not is_loss_or_accuracy(blob.producer)}
    criteria = list(filter(is_loss, wiring.layers))
    if not criteria and not outputs:
        criteria = list(filter(is_loss_or_accuracy, wiring.layers))
    for layer in criteria:
        if layer.spec.type == "SoftmaxWithLoss":  # its probabilities are unread, and so among the outputs
            continue
        count = 2 if layer.spec.type == "ContrastiveLoss" else 1
        outputs |= {blob.name: blob for blob in wiring.bottoms_of(layer)[:count]}
    return dict(sorted(outputs.items()))
