"""What a released hook stored, and the check that this one carries on from it."""
