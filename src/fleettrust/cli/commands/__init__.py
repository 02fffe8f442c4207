"""One module for each command or group. Each exposes it as `command`."""
