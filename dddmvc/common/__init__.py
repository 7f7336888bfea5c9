"""What every package may use: errors, files, devices, YAML and plug-ins."""
