"""The bytes of a Seal and of the action that it approves."""
