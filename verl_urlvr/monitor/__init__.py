"""A run's metrics, guard and directory. Labels are read here for metrics only, and never reach a reward."""
