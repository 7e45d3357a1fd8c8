"""Trained models, and the embeddings and predictions that they produce."""
