"""Score raw rows with an exported bundle, without torch, pandas, Hydra or LightGBM."""
