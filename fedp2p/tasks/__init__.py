"""What is learnt. Each folder with a `task.py` is one kind of task."""
