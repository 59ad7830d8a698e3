"""Shapes in which None is a free size."""

Shape = tuple[int | None, ...]
MAX_AXES = 32


def show_shape(shape: Shape) -> str:
    """Write a shape for people: N is a free first axis, and ? any other free axis."""
    sizes = [("?" if axis else "N") if size is None else str(size) for axis, size in enumerate(shape)]
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"
