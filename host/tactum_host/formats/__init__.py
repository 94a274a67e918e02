"""Third-party file formats, which plug into `tactum.recording` through entry points."""
