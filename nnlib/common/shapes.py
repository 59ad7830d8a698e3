"""Shapes in which None is a free size."""

Shape = tuple[int | None, ...]
MAX_AXES = 32


def show_shape(shape: Shape) -> str:
    """Write a shape for people: N is a free first axis, and ? any other free axis."""
    sizes = ["?" if size is None else str(size) for size in shape]
    if shape and shape[0] is None:
        sizes[0] = "N"
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"
