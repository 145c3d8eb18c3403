"""Tries a gate's settings against attempts that it must block."""
