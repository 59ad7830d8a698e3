"""Each op's spelling in ONNX. Importing a module registers its own."""

from translator.onnx.ops import arithmetic, elementwise, normalization, products, sequences, shaping, windows

__all__ = ["arithmetic", "elementwise", "normalization", "products", "sequences", "shaping", "windows"]
