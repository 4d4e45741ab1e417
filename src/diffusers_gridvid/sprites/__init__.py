"""The toy world that the starter is trained and judged on."""
