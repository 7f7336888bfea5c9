"""The same as `dddmvc train`."""

import sys

from dddmvc.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
