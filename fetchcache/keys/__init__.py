"""Pure functions from a spelling to an identity. In doubt, they keep things apart."""
