"""The `hetsim` process: settings that a library must not make, and then the command."""

import gc
import os
import sys


def script() -> None:
    # OpenBLAS's idle threads otherwise spin for a tenth of a second after NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Imports and graphs make many objects and little garbage.
    gc.set_threshold(1_000_000)
    if sys.argv[1:2] in (["calibrate"], ["validate"]):  # only these run users' codelets
        from hetsim.cli.output import say
        from hetsim.hardware.supervisor import supervise

        supervise(say)
    from hetsim.cli.main import main

    status = main()
    gc.freeze()  # Otherwise the collector would walk through every finished run at exit.
    sys.exit(status)


if __name__ == "__main__":
    script()
