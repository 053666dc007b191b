"""Records of what made a result: settings, files and code."""
