"""What a consumer answers: reading its receipts, keeping them on the target, and acting on them."""
