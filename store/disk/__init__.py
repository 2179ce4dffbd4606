"""Reading and writing files safely, on a file system or in an object store."""
