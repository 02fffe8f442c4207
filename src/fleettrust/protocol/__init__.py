"""The messages and topics that device and server share."""
