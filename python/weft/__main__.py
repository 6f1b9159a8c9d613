"""The `weft` command."""

import os
import signal
import sys

from weft import _native


def main() -> int:
    # Python's own handlers would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _native.run_tool([os.fsencode(argument) for argument in sys.argv])


if __name__ == "__main__":
    sys.exit(main())
