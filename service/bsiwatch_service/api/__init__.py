"""HTTP routes. They parse, call and return."""
