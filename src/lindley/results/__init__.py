"""What the jobs return: frozen records that print, tabulate and plot themselves."""
