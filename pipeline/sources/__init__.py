"""Clips to read frames from: video files, folders of frames and Cityscapes."""
