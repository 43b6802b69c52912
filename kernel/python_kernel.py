"""The Python kernel. With --zygote it warms up once and then serves as the parent of many kernels."""

import os
import sys


def main() -> None:
    # The package stays importable through sys.modules, and the cells get a module path without this folder.
    sys.path.insert(0, os.path.dirname(__file__))
    from cloche_kernel.python import zygote
    from cloche_kernel.python.kernel import Kernel

    del sys.path[0]

    as_zygote = sys.argv[1:] == ["--zygote"]
    kernel = Kernel(entry=__file__)
    if as_zygote:
        zygote.warm_up(kernel)
        zygote.serve_forks()
    kernel.serve(forked=as_zygote)


if __name__ == "__main__":
    main()
