"""The table from Caffe layer types to ops, and the helpers that its entries share."""
