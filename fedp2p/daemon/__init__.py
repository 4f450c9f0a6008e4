"""Wires data, learner, protocol, network, storage and status into a running peer."""
