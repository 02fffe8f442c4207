"""The routes of the API. Each parses, calls the service code that the command line calls, and answers."""
