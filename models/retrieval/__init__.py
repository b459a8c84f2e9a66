"""Models that find a shortlist in a whole catalogue, by one dot product for each item."""
