"""Choosing the outputs of a net with loss layers: the predictions that feed them."""

import re
from collections.abc import Callable
from dataclasses import replace

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.layers import TABLE
from translator.caffe.lowering.parameters import has_learnable_blobs
from translator.caffe.net.inputs import is_data_layer
from translator.caffe.net.wiring import Blob, Wiring, tops_of
from translator.caffe.subnet import explain_unsupported

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_EVALUATION_WORDS = {
    "accuracy", "acc", "ap", "eval", "evaluate", "evaluation", "evaluator", "metric", "metrics", "confusion",
}  # fmt: skip
_LABEL_WORDS = {"label", "labels", "gt", "truth", "groundtruth", "target", "targets"}


def _is_unknown(layer: CaffeLayer) -> bool:
    """Whether the layer's type is a fork's or Python, and nothing defines it."""
    return layer.spec.type not in TABLE and explain_unsupported(layer) is not None


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


def _words_of(layer: CaffeLayer) -> set[str]:
    """Return the words in a layer's type. A Python layer has those of its class and of its own name."""
    return _split_words(f"{layer.class_name} {layer.name}" if layer.spec.type == "Python" else layer.spec.type)


def is_loss(layer: CaffeLayer) -> bool:
    if not layer.spec.bottom:
        return False
    if layer.spec.type.endswith("Loss"):
        return True
    return _is_unknown(layer) and (any(layer.spec.loss_weight) or "loss" in _words_of(layer))


def is_loss_or_accuracy(layer: CaffeLayer) -> bool:
    """Whether the layer judges predictions. An unknown one without tops can only report or store them."""
    if is_loss(layer):
        return True
    evaluates = _is_unknown(layer) and (not layer.spec.top or not _EVALUATION_WORDS.isdisjoint(_words_of(layer)))
    return bool(layer.spec.bottom) and (evaluates or layer.spec.type == "Accuracy")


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
    learned = _find_learned_blobs(wiring)
    for layer in criteria:
        outputs |= {blob.name: blob for blob in _predictions_of(layer, wiring, learned)}

    cut = find_cut_layers(wiring)
    beyond = _find_descendants(wiring, lambda layer: layer in cut or (is_loss(layer) and _is_unknown(layer)))
    outputs = {name: blob for name, blob in outputs.items() if blob not in beyond}
    features = {blob for blob in learned - beyond if not is_loss_or_accuracy(blob.producer)}
    for layer in cut:
        outputs |= {blob.name: blob for blob in wiring.written_bottoms_of(layer) if blob in features}
    return dict(sorted(outputs.items()))


def _predictions_of(layer: CaffeLayer, wiring: Wiring, learned: set[Blob]) -> list[Blob]:
    if layer.spec.type == "SoftmaxWithLoss":  # its probabilities are unread, and so among the outputs
        return []
    if layer.spec.type in TABLE:
        return wiring.bottoms_of(layer)[: 2 if layer.spec.type == "ContrastiveLoss" else 1]
    bottoms = [blob for blob in wiring.written_bottoms_of(layer) if not is_loss_or_accuracy(blob.producer)]
    return [blob for blob in bottoms if blob in learned] or bottoms[:1]


def _find_descendants(wiring: Wiring, is_source: Callable[[CaffeLayer], bool]) -> set[Blob]:
    """Return the tops of the layers for which `is_source` holds, and every blob that depends on them."""
    blobs: set[Blob] = set()
    for layer in wiring.layers:
        if is_source(layer) or not blobs.isdisjoint(wiring.written_bottoms_of(layer)):
            blobs.update(tops_of(layer))
    return blobs


def _find_learned_blobs(wiring: Wiring) -> set[Blob]:
    return _find_descendants(wiring, has_learnable_blobs)


def find_cut_layers(wiring: Wiring) -> dict[CaffeLayer, str]:
    """Return the unknown layers before which a training net's outputs end, each with the reason.

    One that combines features with labels for a loss, as triplet mining and margins do, counts as part of the loss.
    One that leads to neither a loss nor weights only reports, as DetectNet's clustering does.
    """
    has_loss = any(map(is_loss, wiring.layers))
    learned = _find_learned_blobs(wiring)
    labels = _find_labels(wiring, learned)
    before_losses = _find_ancestors(wiring, is_loss)
    before_weights = _find_ancestors(wiring, has_learnable_blobs)
    training = replace(wiring.state, phase="TRAIN")
    reasons = {}
    for layer in wiring.layers:
        if not _is_unknown(layer) or is_loss_or_accuracy(layer):
            continue
        bottoms = wiring.written_bottoms_of(layer)
        if not before_losses.isdisjoint(tops_of(layer)):
            if not labels.isdisjoint(bottoms) and not learned.isdisjoint(bottoms):
                reasons[layer] = "It reads labels and leads to a loss, so it is taken as part of that"
        elif before_weights.isdisjoint(tops_of(layer)) and (has_loss or not training.includes(layer)):
            reasons[layer] = "It leads to no loss, so it is taken as an evaluation"
    return reasons


def _find_ancestors(wiring: Wiring, is_sink: Callable[[CaffeLayer], bool]) -> set[Blob]:
    """Return the blobs on which the layers depend for which `is_sink` holds."""
    blobs: set[Blob] = set()
    for layer in reversed(wiring.layers):
        if is_sink(layer) or not blobs.isdisjoint(tops_of(layer)):
            blobs.update(wiring.written_bottoms_of(layer))
    return blobs


def _find_labels(wiring: Wiring, learned: set[Blob]) -> set[Blob]:
    """Return the labels, and what is made of them without weights.

    A data layer's later tops may also be further inputs, such as depth, so the name has to agree.
    """
    labels: set[Blob] = set()
    for layer in wiring.layers:
        bottoms = wiring.written_bottoms_of(layer)
        if is_data_layer(layer):
            labels.update(top for top in tops_of(layer) if not _LABEL_WORDS.isdisjoint(_split_words(top.name)))
        elif bottoms and labels.issuperset(bottoms):
            labels.update(set(tops_of(layer)) - learned)
    return labels
