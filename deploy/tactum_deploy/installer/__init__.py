"""The bundle's `install` program.

It runs on the Pi's system Python before anything is installed, so it imports only the standard
library and the error and file modules of `tactum` that `bundle.py` packs with it.
"""
