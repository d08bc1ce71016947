"""Writing datasets: a module for each format."""
