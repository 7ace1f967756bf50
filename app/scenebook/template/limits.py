"""The limits on a template and its output. Input past one is refused before the work is done."""

MB = 1024 * 1024

TEMPLATE_BYTES = 2 * MB
RENDERED_BYTES = 64 * MB
SURELY_FITS = RENDERED_BYTES // 4  # characters, of which none is over four bytes
DEPTH = 32
FILTERS = 8

# Tags and texts that give no output still cost time, so they are counted as well.
EXPANDED_NODES = 2_000_000
LOOP_STEPS = 10_000_000


class TooLargeError(Exception):
    """The output passed the limit; the caller knows which scene to name."""
