"""Who runs this command, for the record of a decision."""

import os
import pwd


def operator() -> str:
    """The account and the machine, and whoever became that account through sudo."""
    try:
        account = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        account = f"uid {os.getuid()}"
    person = os.environ.get("SUDO_USER", account)
    who = f"{account}@{os.uname().nodename}"
    return (who if person == account else f"{person} as {who}").encode(errors="replace").decode()
