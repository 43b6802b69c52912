"""Runs the installed Jupyter kernel of the language named by the argument."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(__file__))
    from cloche_kernel.jupyter_bridge import serve

    serve(sys.argv[1])
