"""The Semantic Regularization Network's head, a file for each of its parts."""
