"""A classifier's scores: its calibration, its metrics, and how two sets of them compare."""
