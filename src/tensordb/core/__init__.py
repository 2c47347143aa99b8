"""The data model and the contracts between layers. Depends on NumPy alone."""
