"""Models that only label the rows of a student. No model file contains one."""
