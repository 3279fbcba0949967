"""One module for each top-level command, named after it, with a Typer `app`.

They import what they run inside the command, so that `--help` loads none of it.
"""
