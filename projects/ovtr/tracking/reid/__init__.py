"""Re-identification: an object that returns gets its previous id."""
