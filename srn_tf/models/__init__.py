"""The network as a whole, and the folder in which it is stored."""
