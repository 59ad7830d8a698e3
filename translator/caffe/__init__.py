"""The Caffe reader: text and weights of every generation to one normal form, then layers to ops by a table."""
