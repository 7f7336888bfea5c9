"""The decoupled SDE and its samplers. They know nothing of the networks."""
