"""Learning of skills from demonstrations, and recognition of whole motions."""

METHODS = ("keypoints", "crf", "gmr", "dmp")
DEFAULT_METHOD = "dmp"
