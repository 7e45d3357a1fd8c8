"""Reads and writes EXIF, IPTC and XMP metadata and sidecars."""
