"""Offline tools: training, evaluation and reports. `__init__.pyi` declares the public API."""

import lazy_loader

# Names are imported on first use, so that `tactum --help` does not load scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
