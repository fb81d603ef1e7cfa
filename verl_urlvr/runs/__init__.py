"""Build and launch the verl commands behind `urlvr train`, `eval`, `probe` and `doctor`."""
