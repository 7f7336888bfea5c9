"""The same as `dddmvc convert`."""

import sys

from dddmvc.cli import main

if __name__ == "__main__":
    main(["convert", *sys.argv[1:]])
