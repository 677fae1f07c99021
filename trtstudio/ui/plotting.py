"""pyqtgraph, without the CUDA bindings that it would load into the window's process for a widget that we never use."""

import sys

_UNWANTED = "cuda.bindings"
sys.modules.setdefault(_UNWANTED, None)  # type: ignore[arg-type]  # None makes its import fail
try:
    import pyqtgraph as pg
finally:
    if sys.modules[_UNWANTED] is None:
        del sys.modules[_UNWANTED]

pg.setConfigOptions(antialias=True, exitCleanup=False)
__all__ = ["pg"]
