"""The Bash kernel."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(__file__))
    from cloche_kernel.bash.driver import serve

    serve()
