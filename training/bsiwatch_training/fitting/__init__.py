"""Fitting networks and the models that teach them."""
