"""Anti-doping analytics."""
