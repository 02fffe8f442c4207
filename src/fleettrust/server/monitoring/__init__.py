"""What moves a device's standing between its reports: evidence, feedback and time."""
