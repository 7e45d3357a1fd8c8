"""Tagger: a desktop app that tags a photo library and learns from its user's corrections."""
