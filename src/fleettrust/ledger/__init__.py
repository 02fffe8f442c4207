"""The Merkle log, its checkpoints and receipts, and the Fabric client."""
