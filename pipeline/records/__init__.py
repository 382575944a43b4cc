"""The work behind `pipeline.build_records`: splitting, planning shards, building."""
