"""Random draws, and sums over draws and weights. The __init__.pxd beside the sources has the map."""

from tossup._core import use_build

use_build(__path__)
