"""The stored tag tree and per-tag statistics."""
