"""Training of a gesture library from labelled recordings."""

from tactum_host.training.trainer import TrainingResult, train, train_files

__all__ = ["TrainingResult", "train", "train_files"]
