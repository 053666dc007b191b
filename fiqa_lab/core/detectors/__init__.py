"""Each detector's arithmetic around its networks, which the framework and a bundle share."""
