"""The results of fitting, as the commands print them."""
