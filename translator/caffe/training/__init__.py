"""From a solver and a net's loss layers to a training set-up."""
