"""The deployment's log at work: proving from it, copying it to Fabric, and verifying it."""
