"""The stages of each job, emitting events."""
