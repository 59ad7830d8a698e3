"""Training: the set-up, its data and state, and the loop that every engine shares."""
