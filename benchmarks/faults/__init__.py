"""Backends that are wrong on purpose, and correct ones that compute in unusual ways."""
