"""Run Fantail on a local control plane, with a simulated tailnet and simulated Pods."""

import argparse
import sys
from pathlib import Path

from fantail_sandbox.demo import run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fantail_sandbox.demo", description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit as soon as everything is Ready")
    parser.add_argument("--trace", action="store_true", help="draw the trace of each edit as a waterfall")
    parser.add_argument("--trace-svg", type=Path, metavar="FILE", help="also save the first waterfall here")
    flags = parser.parse_args()
    return run(once=flags.once, trace=flags.trace, picture=flags.trace_svg)


if __name__ == "__main__":
    sys.exit(main())
