"""Scans directories, decodes photo files, and reads and writes their metadata. Uses no database."""
