"""The rig file: its schema, its validation and the template that `tactum init` writes."""
