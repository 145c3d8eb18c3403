"""Programs that build the manual. They are not installed with the library."""
