"""One household engine, behind both the real ALFWorld games and the generated ones."""
