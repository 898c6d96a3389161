"""Private training by an evolution strategy, from returns alone."""
