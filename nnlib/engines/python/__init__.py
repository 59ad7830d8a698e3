"""Running `model.py`: the part that the CPU and GPU engines share."""
