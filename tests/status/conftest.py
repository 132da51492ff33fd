from instances import instances, read_metrics, start  # noqa: F401
