"""From users' files to texts with their spans."""
