"""The Caffe schema and its compiled descriptor, installed as `translator.proto`."""
