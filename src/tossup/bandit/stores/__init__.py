"""Where workers share their bandits.

interface   the three operations that a store provides
base        what users call on any store
sql, redis  the two that there are
"""
