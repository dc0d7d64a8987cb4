"""Each module turns one kind of source into a model, and only it knows that framework."""
