"""Selection and validation of verl's config, and start-up. No module here imports torch at load time."""
