"""A run's folder and learning curve, and a package for each way to learn."""
