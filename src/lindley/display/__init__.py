"""Text, HTML and plots of results."""
