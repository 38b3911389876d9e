"""Who is calling, what they may do, and the audit trail of what they did."""
