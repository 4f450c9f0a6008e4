"""A pretrained encoder: finding it, its tokenizer, its weights and its forward pass."""
