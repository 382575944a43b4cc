"""The default classifier, whose metric is fitted to the photos that it is given."""
