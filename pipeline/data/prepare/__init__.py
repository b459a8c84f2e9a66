"""From raw files to a prepared data set, in steps whose chores pass rows as files."""
