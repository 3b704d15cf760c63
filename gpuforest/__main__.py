"""The command line: `python -m gpuforest check`."""

import argparse
import sys

from gpuforest import check


def main() -> int:
    parser = argparse.ArgumentParser("python -m gpuforest")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help=check.__doc__, description=check.__doc__)
    parser.parse_args()
    return 0 if check.run() else 1


if __name__ == "__main__":
    sys.exit(main())
