"""Pictures to numbers. Only torch and timm are needed here, so it runs on a bare GPU machine."""
