"""The HTTP server behind `srn_tf.serve`, and its page."""
