"""Keys, sessions, limits and the audit trail."""
