"""The operator's side of identity: owners, pairings, trusted issuers and the server's own keys."""
