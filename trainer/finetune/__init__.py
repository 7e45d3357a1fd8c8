"""Fine-tunes the app's image encoder."""
