"""Profiles of real programs, from PyTorch and Nsight Systems."""
