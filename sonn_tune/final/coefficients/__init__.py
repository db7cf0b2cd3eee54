"""Standard errors and confidence limits of the coefficients of a formula."""
