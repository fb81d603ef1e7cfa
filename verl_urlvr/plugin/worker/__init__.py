"""Code that runs in verl's training workers."""
