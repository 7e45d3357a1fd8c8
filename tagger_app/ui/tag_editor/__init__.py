"""The list in which the tags of the selected photos are displayed and annotated."""
