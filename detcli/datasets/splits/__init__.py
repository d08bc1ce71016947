"""Which images are learnt, and which are held out."""
