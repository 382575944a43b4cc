"""Finds labelled images in folders and tables, and decodes them."""
