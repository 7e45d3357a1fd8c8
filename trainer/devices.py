"""Selects the torch device and its training precision, and diagnoses device errors."""

import shutil
from functools import cache

import torch

# Only CUDA has an exception class for this; MPS and the CPU raise a RuntimeError with one of these phrases.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory")


def select_device() -> torch.device:
    """Return the first usable device among CUDA, Apple MPS and the CPU."""
    if torch.cuda.is_available() and _can_run_cuda_kernels():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def get_device_name(device: torch.device) -> str:
    """Return the display name of `device`: the CUDA card's model, "Apple GPU" or "CPU"."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple GPU" if device.type == "mps" else "CPU"


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the half-precision dtype to train in on `device`, or None where it gives no speedup."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def get_nvidia_advice() -> str:
    """Return instructions for enabling an NVIDIA card that torch cannot use, or "" if there is none."""
    if select_device().type == "cuda" or not shutil.which("nvidia-smi"):
        return ""
    if torch.version.cuda is None:
        return (
            "This computer has an NVIDIA card, but the installed PyTorch is built for the CPU only. To train "
            "much faster, reinstall torch and torchvision with the CUDA command from "
            "pytorch.org/get-started, then restart Tagger."
        )
    return (
        f"This computer has an NVIDIA card, but PyTorch (built for CUDA {torch.version.cuda}) cannot use it. "
        "To train much faster, update the NVIDIA driver, or install the build from pytorch.org/get-started "
        "that supports the card, then restart Tagger."
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation on any device."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)


@cache
def _can_run_cuda_kernels() -> bool:
    """Run a trivial kernel, because `is_available` is true even if this build has no kernels for the card."""
    try:
        return bool(torch.ones(1, device="cuda").item())
    except RuntimeError:
        return False
