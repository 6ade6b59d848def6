"""What `warpsmith emulate` puts in place of a GPU. It changes torch and Triton for the whole
process, so nothing else imports it."""
