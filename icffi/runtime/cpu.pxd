# Compiled so that destructors can call it: see process.py.
