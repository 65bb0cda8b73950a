"""Real models with seeded inputs, for tests and benchmarks, cached outside the checkout."""
