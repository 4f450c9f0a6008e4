"""The export for ONNX Runtime: its graph, that graph in 8 bits, and running it without torch."""
