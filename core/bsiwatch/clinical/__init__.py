"""What hospitals tell us: events, their times, and the variables they measure."""
