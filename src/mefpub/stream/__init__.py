"""The stream_events lifecycle, and MEFs made from SEFs."""
