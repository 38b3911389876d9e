"""The `bsiwatch` command: a thin module for each subcommand, importing only what it runs."""
