"""Grouped GEMMs on Hopper, as in a mixture of experts."""
