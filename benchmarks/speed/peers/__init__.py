"""Scripts that do the work of Tactum's commands with other libraries."""
