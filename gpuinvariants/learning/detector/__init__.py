"""Training the learned detector on annotated fields."""
