"""Data that ships with the app: the vocabulary, its text embeddings and the icons."""
