from partners import drop_box, partner, public_key  # noqa: F401
