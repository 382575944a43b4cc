"""Heads turn embeddings into class descriptors and scores. `srn_tf.tables` lists them by name."""
