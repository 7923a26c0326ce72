"""Split and resample geospatial data: any splitter, made spatial by blocks and buffers."""

import lazy_loader

# The public names are listed in __init__.pyi, and each loads when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
