"""Turning a graph into a folder of scripts. Nothing here knows which framework the graph came from."""
