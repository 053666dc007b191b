"""One LightningModule per trainable method, with its labels."""
