"""Sound source localization: Hear The Flow and LVS."""
