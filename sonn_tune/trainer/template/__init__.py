"""Least-squares fits of a template, a formula with named coefficients. Nothing here needs torch."""
