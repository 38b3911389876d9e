"""How the service's logged scores did, going by the cultures that came after them."""
