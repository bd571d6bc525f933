"""The `ingot` command, which is a native program in this folder."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = str(Path(__file__).with_name("ingot"))
    # Where /proc is not mounted, the loader cannot tell by itself which folder the libraries are in.
    os.environ["LD_ORIGIN_PATH"] = str(Path(program).parent)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
