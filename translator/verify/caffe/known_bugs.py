"""The layers at which an oracle is known to compute something else than the Caffe that a net was written for.

Each function returns the end of a sentence that starts with the oracle's name, or None if no bug is known.
"""

from translator.model.core import SourceLayer


def explain_caffe_bug(layer: SourceLayer, version: tuple[int, ...]) -> str | None:
    return "breaks ties in Accuracy differently from release to release" if layer.kind == "Accuracy" else None


def explain_opencv_bug(layer: SourceLayer, version: tuple[int, ...]) -> str | None:
    spec = layer.origin.spec
    match layer.kind:
        case "Deconvolution" if max(spec.convolution_param.dilation, default=1) > 1:
            return "ignores a Deconvolution's dilation"
        case "InnerProduct" if spec.inner_product_param.transpose:
            return "ignores InnerProduct's transpose"
        case "LRN" if spec.lrn_param.k != 1:
            return "ignores LRN's k"
        case "Log" if spec.log_param.ListFields():
            return "ignores Log's base, scale and shift"
        case "Scale" if len(spec.bottom) > 1 and spec.scale_param.bias_term:
            return "misreads a Scale that has both a second bottom and a bias"
        case "Proposal" | "Python":
            return "orders proposals of equal scores in its own way, and keeps those below the least size"
        case "DetectionOutput" if len(spec.bottom) > 3:
            return "lacks RefineDet's first stage"
        case "Reorg" if spec.reorg_param.stride != 2 or spec.reorg_param.reverse:
            return "ignores reorg_param"
        case "MVN":
            return "normalises by another formula than Caffe's MVN"
        case "Axpy":
            return "scales Axpy's third bottom, where SENet's Caffe scales the second"
    return None
