"""Image decoding, color conversion and perceptual similarity."""
