"""The stages behind `pipeline.run`, after those of TFX, and the folder that they share."""
