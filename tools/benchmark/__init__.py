"""Latency of tensorsan and its peers on the zoo."""
