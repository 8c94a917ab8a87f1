"""What `import halfulp` adds to NumPy's own import, in new processes."""

import statistics
import subprocess
import sys

PROGRAM = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import halfulp
print(middle - start, time.perf_counter() - middle)
"""

if __name__ == "__main__":
    runs = [subprocess.check_output([sys.executable, "-c", PROGRAM]).split() for _ in range(21)]
    for name, times in zip(("numpy", "halfulp"), zip(*runs, strict=True), strict=True):
        print(f"{name}: {1e3 * statistics.median(map(float, times)):.1f} ms")
