"""Federations on one machine: the demo and the simulator."""
