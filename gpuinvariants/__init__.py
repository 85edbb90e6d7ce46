"""Find, describe and classify particles in microscope volumes with rotation-invariant features."""

from pathlib import Path

import lazy_loader

# An installed package contains `kernels` and `cpu_fallback`. In a source checkout they are siblings of this directory.
if not Path(__file__).with_name("cpu_fallback").joinpath("__init__.py").exists():
    __path__.append(str(Path(__file__).parent.parent))

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
