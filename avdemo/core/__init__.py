"""Small utilities that depend on no other part of avdemo but its errors."""
