"""The speed of training steps, rewards and commands."""
