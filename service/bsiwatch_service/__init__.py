"""The HTTP service: durable state in Redis, and a score after every message and every hour."""
