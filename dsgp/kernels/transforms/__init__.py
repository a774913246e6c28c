"""Kernels that are another kernel of a learned map of the inputs."""
