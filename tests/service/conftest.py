from instances import instances, launch, read_metrics, start  # noqa: F401
