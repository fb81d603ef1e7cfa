"""The speed of data preparation."""
