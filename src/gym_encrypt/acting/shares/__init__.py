"""Exported policies on additive shares: the provider sees no observation, and the owner only the action."""
