"""Backing up, restoring and moving a deployment, and going on safely from a database that is out of date."""
