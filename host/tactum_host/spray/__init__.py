"""Planning of an even sprayed coat on a Bézier surface. Lengths are in mm, and thickness in µm."""
