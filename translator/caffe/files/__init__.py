"""Parsing Caffe's files, of every generation, into the current messages."""
