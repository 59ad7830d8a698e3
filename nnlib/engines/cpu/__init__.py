"""Running a model's Python script on the CPU."""
