"""Code that runs in verl's agent loop and reward workers."""
