"""Data sets, which are read a batch at a time: the protocol, and each kind of file or object that follows it."""
