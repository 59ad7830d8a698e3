"""The table from Keras classes to ops, and the helpers that its entries share."""
