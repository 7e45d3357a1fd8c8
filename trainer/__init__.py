"""Multi-label ranking after Li, Song and Luo (CVPR 2017). The package depends on neither Qt nor SQL."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainer.losses import lsep_loss

__all__ = ["lsep_loss"]


def __getattr__(name: str) -> object:
    """Import the exported functions lazily: importing torch takes seconds, and some modules do not use it."""
    if name in __all__:
        from trainer import losses

        return getattr(losses, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
