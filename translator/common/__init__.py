"""What every other part of the translator shares. It depends on none of them."""
