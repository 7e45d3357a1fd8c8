"""The argument parser that every benchmark script starts from."""

import argparse


def create_parser(module_docstring: str | None) -> argparse.ArgumentParser:
    """Return a parser whose `--help` shows `module_docstring` with its line breaks intact."""
    return argparse.ArgumentParser(
        description=module_docstring, formatter_class=argparse.RawTextHelpFormatter
    )
