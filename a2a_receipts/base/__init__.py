"""What every layer may use: errors, limits, telemetry and a little plumbing."""
