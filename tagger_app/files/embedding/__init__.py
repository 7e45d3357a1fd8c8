"""Writes keywords into original photo files, and verifies that nothing else changes."""
