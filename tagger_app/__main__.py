"""The entry point of `python -m tagger_app`."""

from tagger_app.cli import main

main()
