"""Optimization: the training loop, L-BFGS, augmentation and distributed training."""
