"""From charts to the 24-hour windows that a model sees, in training and in serving."""
