"""What every other part of nnlib shares. It depends on none of them."""
