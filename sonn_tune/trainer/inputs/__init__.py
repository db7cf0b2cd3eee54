"""Selection and transformation of a network's input features."""
