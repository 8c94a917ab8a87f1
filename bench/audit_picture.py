"""Draws stored audits side by side, as in docs/audit.png."""

import argparse
import json
from pathlib import Path

from halfulp.testing._audit.plot import plot

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("audits", type=Path, nargs="+", help="files from `halfulp audit --json`")
    options = parser.parse_args()
    plot([json.loads(path.read_text()) for path in options.audits], options.picture)
