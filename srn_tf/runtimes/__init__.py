"""What turns pixels into embeddings, and the cache in front of it."""
