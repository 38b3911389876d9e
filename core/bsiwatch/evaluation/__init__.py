"""How well scores match outcomes."""
