"""Warnings about a data layer's random augmentation, which arrays do not get."""

from collections.abc import Sequence

from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.net.data_layers import is_readable
from translator.caffe.net.inputs import has_transform, size_before_crop, transform_of
from translator.caffe.training.phases import Phases


def warn_of_augmentation(layers: Sequence[CaffeLayer], phases: Phases) -> list[str]:
    """Return a warning for each data layer and phase in which Caffe would augment."""
    warnings = []
    for layer in filter(has_transform, layers):
        for state, uses in (phases.train, "in training"), (phases.test, "by predict and evaluate"):
            steps = _list_random_steps(layer, state.phase) if state.includes(layer) else []
            if not steps:
                continue
            consequence = f"That is not applied {uses}: augment the arrays yourself"
            if is_readable(layer) and state.phase == "TRAIN":
                consequence = "Training does so with databases and image files, but not with arrays"
            elif is_readable(layer):
                consequence = "That is applied to the layer's own data, but not by predict or to arrays"
            warnings.append(
                f"Layer {layer.name!r} ({layer.spec.type}) augments its images in the {state.phase} phase, with "
                f"{' and '.join(steps)}. {consequence}"
            )
    return warnings


def _list_random_steps(layer: CaffeLayer, net_phase: str) -> list[str]:
    transform = transform_of(layer.spec)
    phase = layer.own_phase or net_phase
    steps = ["mirror"] if transform.mirror else []  # Caffe flips at random in both phases
    if phase != "TRAIN":
        return steps
    if layer.spec.type == "WindowData":  # its crop_size is the size that a window is warped to
        steps.append("a random choice of windows (fg_fraction)")
    elif transform.crop_size and size_before_crop(layer) != (transform.crop_size, transform.crop_size):
        steps.append(f"a random crop (crop_size: {transform.crop_size})")
    return steps
