"""Polynomial policies under CKKS: one round trip for each action, which gives the policy away."""
