"""`halfulp audit`: the harness, run on a framework's own kernels."""
