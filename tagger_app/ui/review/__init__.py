"""Pages that collect annotations: by photo, by tag, and from a few examples."""
