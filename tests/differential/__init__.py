"""Mutated replies, read by the official SDKs behind our client. See test_what_the_sdks_are_shown.py."""
