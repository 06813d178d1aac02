# Compiled for its destructor: see process.py.
