"""The site map in force, which an admin can replace while the service runs."""
