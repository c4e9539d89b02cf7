"""The command line."""

from lindley.cli.commands import main

__all__ = ["main"]
