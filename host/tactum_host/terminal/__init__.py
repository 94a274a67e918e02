"""Terminal output: progress bars and aligned tables."""
