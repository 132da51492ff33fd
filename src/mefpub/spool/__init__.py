"""The folder in which MEFs wait."""
