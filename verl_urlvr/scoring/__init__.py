"""Rewards for responses that already exist, without verl."""
