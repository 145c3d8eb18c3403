"""The key stores that we ship. Each is loaded through its entry point, and needs its extra."""
