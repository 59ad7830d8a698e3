"""The engines, which run a folder's scripts: Python on a CPU or GPU, and DML on SystemDS."""
