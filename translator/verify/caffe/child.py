"""Run a net in pycaffe or OpenCV, and record each layer's tops.

This is a script for a child process. Its Python may lack nn2dml, and for pycaffe be as old as 3.6.
translator/verify/oracle.py states its files.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def run_in_caffe(caffe: Any, job: "dict[str, Any]", inputs: "dict[str, Any]") -> "list[list[Any]]":
    caffe.set_mode_cpu()
    net = caffe.Net(job["net"], caffe.TEST, weights=job["weights"])
    for name, x in inputs.items():
        net.blobs[name].data[...] = x
    pending = list(job["layers"])
    tops = []
    for position, name in enumerate(net._layer_names):  # these include the Splits that Caffe adds
        net._forward(position, position)
        if pending and name == pending[0]["name"]:
            blobs = [net._blobs[index] for index in net._top_ids(position)]
            tops.append([np.array(blob.data) for blob in blobs])  # copied before a later layer overwrites them
            del pending[0]
    return tops


def run_in_opencv(cv2: Any, job: "dict[str, Any]", inputs: "dict[str, Any]") -> "list[list[Any]]":
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        raise ValueError("only OpenCV 4 reads Caffe's files")
    net = cv2.dnn.readNetFromCaffe(job["net"], job["weights"])
    net.enableFusion(False)
    if hasattr(net, "enableWinograd"):
        net.enableWinograd(False)
    for name, x in inputs.items():
        net.setInput(x, name)
    values = iter(net.forward([name for names in job["top_names"] for name in names]))
    tops = []
    samples = len(next(iter(inputs.values())))
    padded_regions = regions = 0
    for layer, names in zip(job["layers"], job["top_names"]):
        own = [next(values) for _ in names]
        if layer["type"] in ("Proposal", "Python"):  # OpenCV fills up with regions of zeros, which later layers pool
            padded_regions = len(own[0])
            regions = len(np.trim_zeros(own[0].any(axis=1), "b"))
        own = [top[:regions] if len(top) == padded_regions else top for top in own]
        tops.append([sort_like_ssd(top, samples) for top in own] if layer["type"] == "DetectionOutput" else own)
    return tops


def sort_like_ssd(detections: Any, samples: int) -> Any:
    """Drop OpenCV's rows of zeros, and sort each sample's rows by class as SSD does. OpenCV sorts by score alone."""
    rows = detections[0, 0][detections[0, 0, :, 2] > 0]
    if not len(rows):  # SSD then marks each sample with a row of -1
        rows = np.full((samples, 7), -1, detections.dtype)
        rows[:, 0] = np.arange(samples)
    return rows[np.lexsort((rows[:, 1], rows[:, 0]))][None, None]


def run_job(job: "dict[str, Any]", folder: Path) -> "dict[str, Any]":
    """Run the net, save each top in `folder`, and return the files' names or the failure."""
    try:
        module = importlib.import_module(job["module"])
    except Exception as error:
        return {"missing": str(error)}
    version = getattr(module, "__version__", "")
    inputs = {name: np.load(job["inputs"][i]) for i, name in enumerate(job["blobs"])}
    run = run_in_caffe if job["module"] == "caffe" else run_in_opencv
    try:
        tops = run(module, job, inputs)
    except Exception as error:
        return {"version": version, "failure": str(error)}
    files = [[f"{i}_{j}.npy" for j in range(len(own))] for i, own in enumerate(tops)]
    results: dict[str, list[list[str]]] = {}
    for i, layer in enumerate(job["layers"]):
        results.setdefault(layer["name"], []).append(files[i])
        for j, top in enumerate(tops[i]):
            np.save(str(folder / files[i][j]), top)
    outputs = [job["inputs"][top] if layer is None else files[layer][top] for layer, top in job["outputs"]]
    return {"version": version, "outputs": outputs, "results": results}


if __name__ == "__main__":
    job_folder = Path(sys.argv[1])
    outcome = run_job(json.loads((job_folder / "job.json").read_text()), job_folder)
    (job_folder / "found.json").write_text(json.dumps(outcome))
