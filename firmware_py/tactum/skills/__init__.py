"""Skills at run time: learned trajectories, their file format, retiming and playback paths."""
