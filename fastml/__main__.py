"""`python -m fastml`, for where the `fastml` command is not on the path."""

import sys

from fastml._cli import main

if __name__ == "__main__":
    sys.exit(main())
