"""The numbered checks, the policy and the verdict."""
