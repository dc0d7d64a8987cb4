"""From a description to the one program that every reader reads: a pass in each file."""
