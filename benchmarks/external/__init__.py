"""Rewards from a verifier or a corpus."""
