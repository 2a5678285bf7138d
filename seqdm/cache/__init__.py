"""What seqdm keeps on disk between runs, and what the processes of one machine share."""
