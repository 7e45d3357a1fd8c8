"""Computes tag predictions from stored embeddings, for tagging, training and search."""
