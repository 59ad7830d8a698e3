"""Following a user's edits of model.py, as `nn2dml sync` does."""
