"""The CPU engine beside Keras, ONNX Runtime, OpenCV and PyTorch."""
