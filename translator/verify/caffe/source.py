"""Preparing the jobs with which pycaffe or OpenCV verifies a translated net."""

from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from nnlib.common import Array
from translator.caffe.files import caffemodel
from translator.caffe.files.schema import Message
from translator.caffe.net.inputs import declared_shape_of
from translator.common import hdf5
from translator.common.errors import first_bytes
from translator.model.core import Model, SourceLayer
from translator.verify.caffe import deploy, known_bugs
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError, Oracle


class CaffeSource:
    """The `OracleModel` of a Caffe net."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs = model.layers[: len(model.inputs)]
        self._layers = model.layers[len(model.inputs) :]
        self.first_axes = {layer.name: declared_shape_of(layer.origin).batch for layer in self._inputs}
        self.flags: list[str] = []

    def name_of(self, layer: SourceLayer) -> str:
        return layer.name

    def oracles(self, inputs: Sequence[Array], scratch: Path) -> list[Oracle]:
        plugged = [layer for layer in self._layers if layer.origin.plugin]
        if plugged:
            raise NoOracleError(
                f"Layer {plugged[0].name!r} ({plugged[0].kind}) needs code, which is never given to Caffe to run. "
                f"Verify the layers before it with --outputs. {RECORD_ELSEWHERE}"
            )
        remarks = []
        file = self._model.weights_file
        if not file or not self._holds_all_weights(file):
            file = scratch / "weights.caffemodel"
            file.write_bytes(deploy.make_weights(self._layers).SerializeToString())
            if self._model.params:
                remarks.append("It got the weights from nn2dml, not from a .caffemodel.")
        if any(deploy.make_upsampling_kernel(layer) is not None for layer in self._layers):
            remarks.append("It ran Upsample as a Deconvolution of ones.")
        if any(layer.origin.auto_aligns for layer in self._layers):
            remarks.append("It cannot align a Crop, and got those offsets from nn2dml, unchecked.")
        if any(layer.kind == "Python" for layer in self._layers):
            remarks.append("It ran the Python ProposalLayer as its own Proposal, with nn2dml's assumed settings.")
        remark = " ".join(remarks)
        job = {
            "weights": str(file),
            "blobs": [layer.origin.name for layer in self._inputs],
            "layers": [{"name": layer.name, "type": layer.kind} for layer in self._layers],
            "outputs": self._locate_outputs(),
        }
        plain = deploy.make_net(self._inputs, self._layers, inputs)
        adapted, top_names = deploy.adapt_for_opencv(plain)
        plain_path = _write_prototxt(plain, scratch / "plain.prototxt")
        adapted_path = _write_prototxt(adapted, scratch / "tapped.prototxt")
        for_caffe = job | {"module": "caffe", "net": plain_path}
        for_opencv = job | {"module": "cv2", "net": adapted_path, "top_names": top_names}
        script = Path(__file__).with_name("child.py")
        return [
            Oracle("pycaffe", script, for_caffe, known_bugs.explain_caffe_bug, remark, {"GLOG_minloglevel": "2"}),
            Oracle("OpenCV", script, for_opencv, known_bugs.explain_opencv_bug, remark),
        ]

    def _locate_outputs(self) -> list[tuple[int | None, int]]:
        """Return each output as (layer index, top index), or as (None, input index) if it is an input."""
        locations: dict[object, tuple[int | None, int]] = {}
        for input_index, layer in enumerate(self._inputs):
            locations[layer.results[0]] = (None, input_index)
        for layer_index, layer in enumerate(self._layers):
            for top_index, top in enumerate(layer.results):
                locations[top] = (layer_index, top_index)
        return [locations[y] for y in self._model.graph.outputs.values()]

    def _holds_all_weights(self, file: Path) -> bool:
        """Whether the oracles can take every layer's blobs from the user's file.

        OpenCV reads no HDF5, and Caffe would draw other random numbers for a layer that the file lacks. Of the forms
        in which NVIDIA's fork stores a BatchNorm, OpenCV reads only the latest.
        """
        if first_bytes(file).startswith(hdf5.MAGIC) or any(map(deploy.is_nvidia_batch_norm, self._layers)):
            return False
        with caffemodel.open_weights(file) as stored:
            return all(len(stored.get(layer.name, ())) == len(deploy.blobs_of(layer)) for layer in self._layers)


def _write_prototxt(net: Message, path: Path) -> str:
    path.write_bytes(text_format.MessageToBytes(net, as_utf8=False))
    return str(path)
