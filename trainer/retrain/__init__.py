"""Trains a head on stored embeddings from the user's annotations."""
