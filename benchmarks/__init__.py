"""Speed and memory. Run `python -m benchmarks --help` in the checkout."""
