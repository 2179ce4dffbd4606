"""Features to answers: probes, calibration and rejection."""
