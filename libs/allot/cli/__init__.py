"""The `allot` command. Modules that define commands import only Typer at the top, so that help is instant."""
