"""Standalone scripts, cut from an adapter's own source so that the two cannot drift apart."""
