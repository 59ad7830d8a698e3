"""The engine for NVIDIA GPUs. Only `device` imports CuPy; the other modules take it from their arrays."""
