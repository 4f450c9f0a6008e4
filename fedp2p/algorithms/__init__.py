"""The arithmetic of training, in NumPy alone: models, schedules, the solved head, strategies and scores."""
