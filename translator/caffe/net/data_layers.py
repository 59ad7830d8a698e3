"""The data layers that training can read itself: their settings, and what their data says of the inputs' shapes."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnlib.training import LAYER_TYPES, DataLayer
from translator.caffe.files import paths
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet, SampleShapes
from translator.caffe.files.schema import Message
from translator.caffe.net.inputs import SETTINGS_FIELDS, resize_target_of, transform_of
from translator.common.floats import shortest_decimal


def is_readable(layer: CaffeLayer) -> bool:
    return layer.spec.type in LAYER_TYPES and not layer.plugin and bool(_settings_of(layer).source)


def _settings_of(layer: CaffeLayer) -> Message:
    return getattr(layer.spec, SETTINGS_FIELDS[layer.spec.type])


def attach_data(net: CaffeNet, *solver: Path) -> CaffeNet:
    """Give each data layer a reader of its shapes. Its source is looked for from the net's file and the solver's."""
    referrers = [net.path, *solver]

    def attach(layer: CaffeLayer) -> CaffeLayer:
        if not is_readable(layer):
            return layer
        read_shapes = functools.cache(functools.partial(_read_shapes, layer, [file.parent for file in referrers]))
        return replace(layer, read_shapes=read_shapes, referrers=tuple(referrers))

    return replace(net, layers=list(map(attach, net.layers)))


def _read_shapes(layer: CaffeLayer, folders: Sequence[Path]) -> SampleShapes:
    from nnlib.datasets import data_layers  # few nets need it, and Pillow is slow to import

    try:
        return SampleShapes(data_layers.read_sample_shapes(_describe_settings(layer), folders))
    except ValueError as error:
        return SampleShapes({}, str(error))


def describe_layer(layer: CaffeLayer, phase: str, training_batch_size: int) -> DataLayer:
    batch_size = _settings_of(layer).batch_size or 1
    unsupported = layer.unknown_field and f"the field {layer.unknown_field}"
    if layer.own_phase not in (None, phase):
        unsupported = f"a `phase` of its own in the {phase} net"
    return replace(
        _describe_settings(layer),
        phase=phase,
        beside=_find_home(layer),
        batch_size=None if phase == "TRAIN" and batch_size == training_batch_size else batch_size,
        unsupported=unsupported,
    )


def _describe_settings(layer: CaffeLayer) -> DataLayer:
    spec = layer.spec
    settings = _settings_of(layer)
    described = DataLayer(spec.type, settings.source, tops=tuple(spec.top), shuffle=getattr(settings, "shuffle", False))
    if spec.type == "HDF5Data":
        return described
    transform = transform_of(spec)
    if spec.type == "ImageData":
        is_color = None if settings.is_color else False
        described = replace(described, root_folder=settings.root_folder, new_size=resize_target_of(spec))
    else:
        is_color = transform.force_color if transform.force_color or transform.force_gray else None
    return replace(
        described,
        is_color=is_color,
        mean_file=transform.mean_file or None,
        mean_value=tuple(shortest_decimal("mean_value", value) for value in transform.mean_value),
        scale=shortest_decimal("scale", transform.scale),
        crop_size=transform.crop_size,
        mirror=transform.mirror,
    )


def _find_home(layer: CaffeLayer) -> str:
    """Return the folder from which training finds the source, where the working directory would not do."""
    source = _settings_of(layer).source
    for file in layer.referrers:
        path = paths.resolve_path(source, [file], os.path.exists)
        if path and paths.is_near(path, [file]):
            if path.resolve() == Path(source).resolve() and paths.is_near(path, []):
                return "."
            home = file.parent.resolve()
            return (home.relative_to(Path.cwd()) if home.is_relative_to(Path.cwd()) else home).as_posix()
    return "."
