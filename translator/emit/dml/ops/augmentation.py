"""Random augmentations. Those that move pixels draw transforms, and then warp by them."""

from nnlib.common import geometry
from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, count_elements, fixed_sizes, lower


def _draw_transforms(dml: DmlLowering, kind: str, x: Tensor, **options: object) -> Tensor:
    return dml.call(f"{kind}_transforms", (x.shape[0], 8), X=x, **options, **dml.new_random_stream())


def _warp(op: ops.Augmentation, dml: DmlLowering, x: Tensor, transforms: Tensor) -> Tensor:
    options = {"nearest": True, "fill_mode": "constant", "fill_value": 0.0} | vars(op)
    options |= {"size": dml.node.results[0].shape[2:], "training": dml.training_argument(op)}
    return dml.call("random_warp", X=x, transforms=transforms, shape=x.shape[1:], **options)


@lower.register
def _random_flip(op: ops.RandomFlip, dml: DmlLowering, x: Tensor) -> Tensor:
    return _warp(op, dml, x, _draw_transforms(dml, "flip", x, shape=x.shape[1:], mode=op.mode))


@lower.register
def _random_warp(op: ops.RandomRotation | ops.RandomTranslation, dml: DmlLowering, x: Tensor) -> Tensor:
    return _warp(op, dml, x, _draw_transforms(dml, op.name.removeprefix("random_"), x, shape=x.shape[1:], **vars(op)))


@lower.register
def _random_zoom(op: ops.RandomZoom, dml: DmlLowering, x: Tensor) -> Tensor:
    ranges = {"height": op.height, "width": op.width or op.height, "keeps_aspect": op.width is None}
    return _warp(op, dml, x, _draw_transforms(dml, "zoom", x, shape=x.shape[1:], **ranges))


@lower.register
def _random_crop(op: ops.RandomCrop, dml: DmlLowering, x: Tensor, fallback: Tensor | None = None) -> Tensor:
    if fallback is None and not op.training:  # `fix_sizes` has settled its mode
        return x
    size = tuple(geometry.positive_per_axis("size", op.size, 2))
    room = [old - new for old, new in zip(fixed_sizes(x.shape[2:]), size, strict=True)]
    is_central = op.center_if_tight and not all(room)
    rows, columns = ((spare // 2, spare // 2) if is_central else (0, spare + 1) for spare in room)
    transforms = _draw_transforms(dml, "crop", x, rows=rows, columns=columns, shared=op.shared)
    if fallback is None:
        return _warp(op, dml, x, transforms)
    options = {"shape": x.shape[1:], "size": size, "training": dml.training_argument(op)}
    return dml.call(op.name, X=x, fallback=fallback, transforms=transforms, **options)


@lower.register
def _random_color(op: ops.RandomContrast | ops.RandomBrightness, dml: DmlLowering, x: Tensor) -> Tensor:
    low, high = map(float, op.value_range or (0, 0))
    options = vars(op) | {"clips": bool(op.value_range), "training": dml.training_argument(op)}
    cells = count_elements(x.shape[2:])
    return dml.call(op.name, X=x, cells=cells, low=low, high=high, **options, **dml.new_random_stream())
