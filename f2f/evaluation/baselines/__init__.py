"""The paper's other ways to forecast: optical flow, the nearest neighbour, and three that learn."""
