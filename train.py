"""`python train.py ...` is `jaxdecept train ...`."""

import sys

from jaxdecept.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
