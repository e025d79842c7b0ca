"""What the benchmarks share: data to load, and a way to run and measure a program."""
