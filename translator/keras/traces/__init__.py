"""Lowers the graphs that TensorFlow traces from Python functions, through the table of bare ops."""
