"""Atomic writes, text and JSON files, logging, redaction and Hydra overrides."""
