"""From raw files to a prepared data set, in steps whose tasks pass rows as files."""
