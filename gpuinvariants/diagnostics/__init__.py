"""The benchmark, the backend comparison, system information and the demo."""
