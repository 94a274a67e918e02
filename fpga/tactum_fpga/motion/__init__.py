"""The servo processor, its assembler, and the program that it runs for each axis."""
