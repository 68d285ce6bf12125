"""The entry point."""

import sys


def main() -> int:
    from ppl.cli.main import main

    return main(sys.argv[1:])
