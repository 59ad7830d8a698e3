"""Input data: checking arrays, cutting them into batches, and reading them from files."""
