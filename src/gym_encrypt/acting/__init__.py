"""The owner's features and actions, the episode loop, and a package for each way to serve a policy."""
