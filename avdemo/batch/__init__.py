"""Requests that run a task on files and save its result, for the command line, Ray and the endpoints."""
