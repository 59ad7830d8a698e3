"""The tuned versions of `nnlib.reference`, module for module. They check shapes, plan tasks and run the kernels.

A plan depends on shapes alone and is remembered. No sum's order depends on the threads, so results repeat exactly.
"""
