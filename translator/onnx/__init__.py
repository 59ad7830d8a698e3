"""Exporting a folder's network as ONNX. Only this package imports the optional `onnx`."""
