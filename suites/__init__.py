"""The shared cases, the profiles made of them, and the pytest modules that run them."""
