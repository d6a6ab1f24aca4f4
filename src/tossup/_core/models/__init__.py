"""Log densities, sufficient statistics and conjugate updates. The __init__.pxd beside the sources has the map."""

from tossup._core import use_build

use_build(__path__)
