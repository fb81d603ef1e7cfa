"""Analysis of finished runs: evaluation statistics, the theory of sharpening, and the report."""
