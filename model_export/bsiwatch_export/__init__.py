"""From a torch module and its facts to a verified bundle."""
