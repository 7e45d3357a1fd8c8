"""Device selection and advice on a machine with an NVIDIA card that torch cannot use."""

import pytest
import torch

from trainer import devices


@pytest.mark.parametrize(
    ("cuda_version", "expected_advice"), [(None, "reinstall torch"), ("12.8", "update the NVIDIA driver")]
)
def test_advice_is_given_only_if_nvidia_smi_is_installed(monkeypatch, cuda_version, expected_advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(devices.shutil, "which", lambda command: None)
    assert devices.get_nvidia_advice() == ""
    monkeypatch.setattr(devices.shutil, "which", lambda command: command)
    assert expected_advice in devices.get_nvidia_advice()


def test_cuda_device_without_kernels_is_not_selected(monkeypatch):
    def raise_kernel_error(*_arguments, **_options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    uncached_kernel_check = devices._can_run_cuda_kernels.__wrapped__
    monkeypatch.setattr(devices, "_can_run_cuda_kernels", uncached_kernel_check)
    monkeypatch.setattr(devices.shutil, "which", lambda command: command)
    assert devices.select_device().type != "cuda"
    assert "NVIDIA card" in devices.get_nvidia_advice()
