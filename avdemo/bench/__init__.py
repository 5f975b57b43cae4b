"""`avdemo bench`: speed and memory through the library, the command line and the page."""
