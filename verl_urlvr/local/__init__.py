"""Run a model in this process with `transformers`. Importing the package itself does not import torch."""
