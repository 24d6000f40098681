"""Triton kernels, each with the function that launches it. Only a GPU's code imports these."""
