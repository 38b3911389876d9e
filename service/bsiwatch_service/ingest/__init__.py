"""The one path by which events become state and scores."""
