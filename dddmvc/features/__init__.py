"""What the networks hear: mel frames, content features and pitch."""
