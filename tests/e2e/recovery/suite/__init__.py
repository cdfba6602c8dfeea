"""The fault suite and the soak. `scripts/faults --help` lists the options."""
