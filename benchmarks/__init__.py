"""Speed and accuracy runs, for a checkout. They are not installed with the package."""
