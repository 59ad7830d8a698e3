"""Loads a model with the user's code and exports its traces.

This package is copied for a child process, whose Python may lack nn2dml and be as old as 3.9. So it imports nothing
else of ours. For a live model it runs in the caller's process.
"""
