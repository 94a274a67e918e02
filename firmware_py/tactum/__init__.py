"""Tactum's runtime, which runs on the Raspberry Pi. `__init__.pyi` declares the public API."""

import lazy_loader

# Names are imported on first use, so that `tactum status` does not load NumPy and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
