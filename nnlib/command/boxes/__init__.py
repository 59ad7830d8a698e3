"""Finding a detector's boxes in photographs, and printing, saving or drawing them."""
