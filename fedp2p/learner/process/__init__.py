"""Runs the learner in a child process. Only the child imports torch."""
