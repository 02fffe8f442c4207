"""`fleettrust bench`: the real server under load from another process, beside two yardsticks."""
