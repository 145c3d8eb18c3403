"""A parked action as a task of the gate's own, which waits in auth-required and runs once it is approved."""
