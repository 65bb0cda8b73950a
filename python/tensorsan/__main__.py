"""The `tensorsan` command. The extension holds all of it."""

import os
import signal
import sys

from . import _core


def main() -> int:
    # Python's handlers would keep Ctrl-C and a closed pipe from ending the program.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.main([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
