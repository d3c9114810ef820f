"""Runs recipes on this host, with no Redis."""
