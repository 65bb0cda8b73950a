"""Development tools: the model zoo, the benchmark and the linter."""
