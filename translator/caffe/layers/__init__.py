"""The lowerings, a file per layer family. Importing a file fills its part of the table."""

from translator.caffe.layers import elementwise, learned, measures, shaping, windows
from translator.caffe.lowering import TABLE

__all__ = ["TABLE", "elementwise", "learned", "measures", "shaping", "windows"]
