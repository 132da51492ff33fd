"""The service over many passes and days, to see that it does not grow."""
