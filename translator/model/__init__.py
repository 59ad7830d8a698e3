"""What a reader hands to the emitters: a model's graphs, with what the source says about them."""
