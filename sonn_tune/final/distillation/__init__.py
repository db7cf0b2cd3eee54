"""Knowledge distillation: single networks that are trained on the predictions of a teacher."""
