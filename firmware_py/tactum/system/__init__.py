"""Operating-system services: files, JSON documents, GPIO, scheduling and rate limiting."""
