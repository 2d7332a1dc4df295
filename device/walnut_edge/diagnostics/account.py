"""Runs commands as the daemon's user. A permission check made as root would always pass."""

import os
import pwd
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Account:
    """A user to run commands as. With no name it is the current user; only root can name another."""

    name: str | None = None

    def __str__(self) -> str:
        return f"the user '{self.name}'" if self.name else "this user"

    def run(self, *command: str, stdin: str = "", timeout_s: float = 10) -> subprocess.CompletedProcess[str]:
        user = pwd.getpwnam(self.name) if self.name else None
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout_s,
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
        )

    def can_read(self, path: Path) -> bool:
        return self.run("test", "-r", str(path)).returncode == 0

    def can_write(self, path: Path) -> bool:
        return self.run("test", "-w", str(path)).returncode == 0
