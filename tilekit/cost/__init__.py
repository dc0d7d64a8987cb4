"""What a program costs. Nothing outside this package reads a chip's timing parameters."""
