"""Caffe and OpenCV as oracles."""
