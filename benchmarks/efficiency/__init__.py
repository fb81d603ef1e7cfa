"""Accuracy per sampled token, for each method."""
