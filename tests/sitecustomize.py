"""Python runs this at the start of each process that a test starts, since `conftest.py` puts it on the path.

Such a process lives for a second or two, of which the garbage collector would take a quarter.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 20)
atexit.register(gc.freeze)
