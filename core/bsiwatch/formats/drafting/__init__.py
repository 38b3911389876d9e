"""Drafting a site map from sample messages or tables, for a person to confirm."""
