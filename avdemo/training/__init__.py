"""What every task's training shares. Running a task imports nothing from here."""
