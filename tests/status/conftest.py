from instances import instances, read_metrics, start  # noqa: F401
from partners import drop_box, partner, public_key  # noqa: F401
