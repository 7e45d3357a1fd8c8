"""Compiles filters and queries to SQL, and stores saved searches."""
