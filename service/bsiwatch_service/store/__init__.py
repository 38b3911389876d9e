"""The Redis client, and the keys and encodings that features share. Only it imports redis."""
