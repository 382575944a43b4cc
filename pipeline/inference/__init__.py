"""The work behind `pipeline.bulk_infer`."""
