"""The settings that fit what an account may do."""

import re
from collections.abc import Collection
from pathlib import Path

from mefpub.config.settings import TargetSettings

_FOR_THE_LEASE = {"listing", "look", "kept", "read back", "delete", "rename", "replace", "write"}


def fitting_settings(
    settings: TargetSettings, denied: Collection[str], *, prefix: str, renames: bool, control: Path
) -> dict[str, object]:
    """What is to change, given the steps that were `denied`. None stands for a setting to remove."""
    wanted: dict[str, object] = {}
    if _FOR_THE_LEASE.intersection(denied):
        wanted = {"control": settings.control or str(control), "drained": True}
    # A put shows no part anyway, and staging it proves nothing to an account that may not look.
    if {"write", "rename", "kept"}.intersection(denied) or ("look" in denied and not renames):
        wanted["upload"] = "direct"
    if {"names", "hidden files"}.intersection(denied) and wanted.get("upload") != "direct":
        wanted["staging_prefix"] = prefix
    if "mode" in denied:
        wanted["file_mode"] = None
    if "folder" in denied:
        wanted["folders"] = None
    return {name: value for name, value in wanted.items() if getattr(settings, name) != value}


def control_folder(target: str, near: Path) -> Path:
    return near / f"control-{re.sub(r'[^A-Za-z0-9]+', '-', target.rpartition('/')[2]).strip('-')}"
