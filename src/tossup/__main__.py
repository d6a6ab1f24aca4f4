"""`python -m tossup`."""

import sys

from tossup.cli import main

if __name__ == "__main__":
    sys.exit(main())
