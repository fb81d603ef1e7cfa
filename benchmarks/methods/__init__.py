"""The tokens that individual methods save."""
