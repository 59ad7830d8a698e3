"""Blocks: the runs of nodes that a script states once, as a function.

`finding` decides where they lie, and records that in the nodes' scopes, which survive the rewrites. `outline` then
groups a target's own steps by those scopes. A target writes a function's body from *columns*: for each statement, what
stands there in every call. `arguments` turns a column that varies into a parameter of the function.
"""
