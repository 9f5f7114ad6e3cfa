"""Packages on demand: what a program needs, the gateway, and the cache of layers."""
