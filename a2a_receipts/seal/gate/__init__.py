"""Runs an action only if its Seals hold."""
