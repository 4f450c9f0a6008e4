"""The frozen layers' outputs, computed once for each text."""
