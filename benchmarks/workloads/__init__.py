"""The suite of single kernels: their programs, inputs and expected results."""
