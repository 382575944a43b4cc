"""Pretraining and episodic training, through one loop under any distribution strategy."""
