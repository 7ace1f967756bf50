"""Runs the command line for `python -m scenebook`."""

from scenebook.cli import main

main()
