"""`ovtr test`, under the name that OpenMMLab's launch scripts expect."""

import sys

from ovtr.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
