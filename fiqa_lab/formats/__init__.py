"""The stored formats and their migrations. No other folder knows of an earlier format."""
