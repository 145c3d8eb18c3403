"""Does what the core asks, and carries HTTP to and from it. It owns the threads and the timers."""
