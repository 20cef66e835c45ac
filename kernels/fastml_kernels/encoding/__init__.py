"""The statistics behind encoders of categories."""
