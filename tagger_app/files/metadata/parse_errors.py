"""Error handling for damaged metadata, which is common and must not make a decodable photo unreadable."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suppress_parse_errors() -> Iterator[None]:
    """Suppress every exception in the block except `MemoryError`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception:  # Pillow's parsers raise arbitrary exception types on malformed input
        return
