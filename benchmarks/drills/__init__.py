"""Each module here is one drill. `benchmarks.drill` says what it must hold."""
