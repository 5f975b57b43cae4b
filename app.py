"""Starts the app. Hugging Face Spaces runs this file."""

from avdemo.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["serve"]))
