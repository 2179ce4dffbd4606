"""The FAISS index of each feature set's search vectors."""
