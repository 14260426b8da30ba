"""Training a Mask R-CNN on labelled images, for `finetune` and for the baselines that are detectors."""
