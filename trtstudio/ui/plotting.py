"""pyqtgraph, whole, however far the warm-up has come with it."""

from trtstudio.ui.plotting_steps import REMAINING

list(REMAINING)

import pyqtgraph as pg  # noqa: E402

pg.setConfigOptions(antialias=True, exitCleanup=False)
__all__ = ["pg"]
