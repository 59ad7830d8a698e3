"""`--verify-output`, whose oracle is a file of results that the user recorded elsewhere."""
