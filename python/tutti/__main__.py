"""The `tutti` command, as pip installs it."""

import os
import signal
import sys

from tutti._library import native_folder


def main() -> None:
    # Python ignores these, and the program that `tutti run` starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(native_folder() / "bin" / "tutti", ["tutti", *sys.argv[1:]])


if __name__ == "__main__":
    main()
