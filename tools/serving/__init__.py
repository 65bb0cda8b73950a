"""What the tests and the benchmark of `tensorsan serve` share."""
