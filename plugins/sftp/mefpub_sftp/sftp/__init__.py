"""An SFTP client that has many requests in flight, on the channels of one SSH connection."""
