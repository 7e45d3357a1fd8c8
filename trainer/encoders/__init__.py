"""SigLIP 2's vision and text towers, and the backends that run them."""
