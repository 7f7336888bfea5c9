"""The three LightningModules, and the pipeline that runs them in turn."""
