"""Compares the gradients of real models with PyTorch's, in value and in time."""
