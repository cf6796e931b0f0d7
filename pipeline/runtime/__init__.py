"""The device, precision, compiling, GPU kernels, progress bars and timing."""
