"""Evaluates a program symbolically: what is static is worked out, and what touches a tensor becomes bare ops."""
