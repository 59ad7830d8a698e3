"""Each op's spelling in ONNX. Importing a module registers its own."""

from translator.onnx.ops import (
    arithmetic,
    categories,
    detection,
    elementwise,
    losses,
    noise,
    normalization,
    products,
    regions,
    sequences,
    shaping,
    text,
    warping,
    windows,
)

__all__ = [
    "arithmetic", "categories", "detection", "elementwise", "losses", "noise", "normalization", "products", "regions",
    "sequences", "shaping", "text", "warping", "windows",
]  # fmt: skip
