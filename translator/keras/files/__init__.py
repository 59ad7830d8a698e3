"""Opening Keras files, and finding the config and the weights in them."""
