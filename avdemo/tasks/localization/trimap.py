"""The similarity scale and thresholds of the tri-map, for the training loss and the intermediate maps."""

# The thresholds of the LVS paper.
POSITIVE_THRESHOLD = 0.65
NEGATIVE_THRESHOLD = 0.40
# The paper's cosines span 0 to 1. These map SigLIP's to that range.
COSINE_OFFSET = 0.25
COSINE_GAIN = 2.5
