"""Parse the cells of a column as numbers, dates or categories."""
