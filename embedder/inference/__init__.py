"""Running a backbone on images, as fast as the hardware allows."""
