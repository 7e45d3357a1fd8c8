"""Synchronizes annotations with the keywords in files and sidecars."""
