"""Checks that a run of training.py has every result of a reference run, within rounding.

usage: compare.py REFERENCE.json OTHER.json
"""

import json
import sys
from pathlib import Path

TOLERANCE = 1e-4


def main():
    reference, other = (json.loads(Path(path).read_text())["results"] for path in sys.argv[1:])
    assert reference
    for name, ranks in reference.items():
        errors = [
            abs(got - expected) / max(abs(expected), 1e-6)
            for wanted, found in zip(ranks, other[name], strict=True)
            for expected, got in zip(wanted, found, strict=True)
        ]
        print(f"{name}: {len(errors)} values, largest relative difference {max(errors):.1e}")
        assert all(error <= TOLERANCE for error in errors), name


if __name__ == "__main__":
    main()
