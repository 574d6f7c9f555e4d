"""Readers and writers of images, masks and other files."""
