"""What Keras may be given of an untrusted file, for --custom-objects and --verify: checked copies that hold no code."""
