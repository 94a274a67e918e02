"""Numerical algorithms: EM, mixture fitting, Baum-Welch and dynamic time warping."""
