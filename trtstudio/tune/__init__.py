"""The search for the fastest precision that keeps the answers."""
