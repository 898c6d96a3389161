"""Q-learning with a linear head on fixed random features, whose replay is ciphertext at the provider."""
