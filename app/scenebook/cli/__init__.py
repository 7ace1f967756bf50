"""The `scenebook` command: each subcommand calls the library and formats its answer."""

from scenebook.cli.app import main

__all__ = ["main"]
