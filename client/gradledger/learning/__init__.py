"""Models, examples and private gradients. `settings`, `examples` and `windows` load without torch."""
