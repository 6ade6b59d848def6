"""Operators under PyTorch. These modules import torch, and load when a call first needs them."""
