"""The time rules, in Spark. Training, hourly scoring and backfill all go through `pipeline.Cohort`."""
