peers=None
