"""The log on Hyperledger Fabric: `client` records and reads it, and `local` runs a network to try it on."""
