"""The hot kernels in plain array code, on channels-last tensors: the reference for any tuned version."""
