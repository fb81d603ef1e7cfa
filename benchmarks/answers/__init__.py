"""The accuracy, speed and resource limits of answer extraction and comparison."""
