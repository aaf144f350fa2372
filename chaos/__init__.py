"""The fault suite; scripts/chaos runs it."""
