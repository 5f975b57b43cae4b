"""Who is on screen, and who of them is speaking."""
