"""The command line. Modules that declare commands avoid heavy imports, to keep --help fast."""

import atexit
import gc

from splitgeo.cli.app import app


def main() -> None:
    """Run the command in `sys.argv`."""
    # Imports and geometries create millions of long-lived objects, which make collection slow.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="splitgeo")
