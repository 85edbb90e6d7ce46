"""Image readers and writers, and the stored formats: models, results and labels."""
