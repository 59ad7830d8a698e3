"""The CPU kernels, in Numba. Only the process that compiles them imports these modules.

A kernel does one numbered task of a job, on float32 memory with the channels last. Every size is an argument, so one
build serves all models. Nothing here checks a bound: `nnlib.engines.cpu.tuned` does that, and plans the tasks.
"""
