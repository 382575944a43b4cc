"""Few-shot methods: each is `fit`, then `score`. `srn_tf.registry` lists them by name."""
