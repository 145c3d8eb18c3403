"""The life of a call, with no socket, clock or event loop. Start at needs.py."""
