from instances import instances, start  # noqa: F401
