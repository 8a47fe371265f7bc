"""What every race shares: timing a call, and tables and charts of the results."""
