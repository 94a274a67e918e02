"""The warning log for assumptions and omissions made while reading a recording."""

import logging

# With the default logging configuration, a warning goes to standard error without a prefix.
log_warning = logging.getLogger("tactum.recording").warning
