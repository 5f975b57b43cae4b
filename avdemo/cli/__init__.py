"""The `avdemo` command. A subcommand imports its dependencies when it runs, so that --help is instant."""

from avdemo.cli.main import build_parser, main

__all__ = ["build_parser", "main"]
