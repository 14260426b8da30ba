"""The feature store: layout, codec, integrity and readers. It knows arrays, not detectors or Ray."""
