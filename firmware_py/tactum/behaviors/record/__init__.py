"""Recording of demonstrations on a rig: hand guiding, labeling, and writing the CSV file."""
