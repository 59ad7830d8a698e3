"""Handing a net to Caffe or OpenCV."""

from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from nnlib.common.arrays import Array
from translator.caffe.files import caffemodel
from translator.caffe.files.schema import Message
from translator.caffe.net.inputs import declared
from translator.common import hdf5
from translator.common.errors import first_bytes
from translator.model.core import Model, SourceLayer
from translator.verify.caffe import deploy, known_bugs
from translator.verify.oracle import NoOracleError, Oracle


class CaffeSource:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs, self._layers = model.layers[: len(model.inputs)], model.layers[len(model.inputs) :]
        self.first_axes = {layer.name: declared(layer.origin).batch for layer in self._inputs}
        self.flags: list[str] = []

    def name_of(self, layer: SourceLayer) -> str:
        return layer.name

    def oracles(self, inputs: Sequence[Array], scratch: Path) -> list[Oracle]:
        if plugged := [layer for layer in self._layers if layer.origin.plugin]:
            raise NoOracleError(
                f"Layer {plugged[0].name!r} ({plugged[0].kind}) needs code, which is never given to Caffe to run. "
                "Verify the layers before it with --outputs"
            )
        file, remark = self._model.weights_file, ""
        if not file or not self._holds_all_weights(file):
            file = scratch / "weights.caffemodel"
            file.write_bytes(deploy.weights(self._layers).SerializeToString())
            remark = "It got the weights from nn2dml, not from a .caffemodel." * bool(self._model.params)
        if any(deploy.repeating_kernel(layer) is not None for layer in self._layers):
            remark = f"{remark} It ran SystemML's Upsample as a Deconvolution of ones.".lstrip()
        if any(layer.origin.aligns for layer in self._layers):
            remark = f"{remark} It cannot align a Crop, and got those offsets from nn2dml, unchecked.".lstrip()
        makers: dict[object, tuple[int | None, int]] = {x.results[0]: (None, i) for i, x in enumerate(self._inputs)}
        makers |= {top: (i, j) for i, layer in enumerate(self._layers) for j, top in enumerate(layer.results)}
        job = {
            "weights": str(file),
            "blobs": [layer.origin.name for layer in self._inputs],
            "layers": [{"name": layer.name, "type": layer.kind} for layer in self._layers],
            "outputs": [makers[y] for y in self._model.graph.outputs.values()],
        }
        plain = deploy.net(self._inputs, self._layers, inputs)
        tapped, givers = deploy.for_opencv(plain)
        for_caffe = job | {"module": "caffe", "net": _written(plain, scratch / "plain.prototxt")}
        for_opencv = job | {"module": "cv2", "net": _written(tapped, scratch / "tapped.prototxt"), "givers": givers}
        script = Path(__file__).with_name("child.py")
        return [
            Oracle("pycaffe", script, for_caffe, known_bugs.of_caffe, remark, {"GLOG_minloglevel": "2"}),
            Oracle("OpenCV", script, for_opencv, known_bugs.of_opencv, remark),
        ]

    def _holds_all_weights(self, file: Path) -> bool:
        """OpenCV reads no HDF5, and Caffe would draw other random numbers for a layer that the file lacks."""
        if first_bytes(file).startswith(hdf5.MAGIC):
            return False
        with caffemodel.opened(file) as stored:
            return all(len(stored.get(layer.name, ())) == len(deploy.blobs(layer)) for layer in self._layers)


def _written(net: Message, path: Path) -> str:
    path.write_bytes(text_format.MessageToBytes(net, as_utf8=False))
    return str(path)
