"""Collapse under majority voting, and how the guard responds to it."""
