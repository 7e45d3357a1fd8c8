"""Waiting for a condition that another thread or process brings about."""

import time


def wait_until(predicate, timeout_seconds=60):
    """Call `predicate` until it returns a true value. Fail the test after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.05)
