"""A seeded soak. Every answer is checked, and nothing may be left behind."""
