"""Reading and writing pictures: the only code that uses PyAV."""
