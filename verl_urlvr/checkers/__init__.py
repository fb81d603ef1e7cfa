"""Decide whether an answer is correct, by its label or by an exact checker."""
