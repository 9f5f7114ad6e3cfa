"""What a paid call buys: the run, its record and its event stream."""
