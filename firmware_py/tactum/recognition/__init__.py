"""Real-time gesture recognition and guidance regression from sensor samples."""
