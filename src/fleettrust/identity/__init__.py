"""DIDs, signatures, credentials and status lists: bytes and a time in, a result out."""
