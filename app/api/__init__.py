"""Routes, one file for each resource. They translate HTTP and decide nothing."""
