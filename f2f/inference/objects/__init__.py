"""Motion object by object: detections linked into tracks, and those continued by rule or by a network."""
