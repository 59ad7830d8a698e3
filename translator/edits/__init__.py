"""Following a user's edits of model.py: `nn2dml sync`, and the copies of what it or --force would overwrite."""
