"""`python -m jaxdecept` is the `jaxdecept` command."""

import sys

from jaxdecept.cli import main

if __name__ == "__main__":
    sys.exit(main())
