"""Private. The only importer of Lightning and W&B: phases, devices, run folders and sweeps."""
