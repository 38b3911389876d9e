"""Sources that are tables, read through DuckDB as text and cast explicitly."""
