"""The part of the benchmark for matrix products and convolutions."""
