"""Embedding networks, f_EM in the paper (Eq. 2). `srn_tf.tables` lists them by name."""
