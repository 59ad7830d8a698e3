"""The DML target. Each node is lowered to calls of the library in nnlib/dml, which are then formatted as text."""
