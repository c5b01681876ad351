"""How `g(L) x W` is evaluated, for any polynomial and any operator."""
